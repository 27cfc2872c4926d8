-- Which breaks had not closed?
FROM breaks WHERE state != 'closed' ORDER BY position
