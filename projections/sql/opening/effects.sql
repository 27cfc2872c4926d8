-- Which effects and undos had not ended?
FROM effects WHERE state NOT IN ('applied', 'failed') ORDER BY position
