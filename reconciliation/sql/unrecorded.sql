-- How many rows are about direct holds that no ticket has, and how much did they take?
SELECT unit, count(*) AS rows, coalesce(sum(amount) FILTER (state = 'applied'), 0) AS amount
FROM statement WHERE starts_with(id, getvariable('unrecorded_prefix'))
GROUP BY unit ORDER BY unit
