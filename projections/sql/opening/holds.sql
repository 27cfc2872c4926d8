-- Which holds were outstanding?
SELECT hold, tool, resource, amount, unit, run, downstream, issued_at, expires_at, position
FROM holds WHERE state = 'outstanding' ORDER BY position
