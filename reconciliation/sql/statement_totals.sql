-- How many rows of each kind has a statement, and for how much? $1 lists the currencies' codes.
-- A sum too large for the log is left out.
SELECT read_as::VARCHAR, if(list_contains($1, unit), unit, NULL), sum(row_count)::BIGINT,
       try_cast(sum(amount) AS BIGINT)
FROM (SELECT read_as, unit, count(*) AS row_count, sum(amount) AS amount FROM statement GROUP BY ALL)
WHERE read_as != 'blank'
GROUP BY 1, 2
ORDER BY 1, 2
