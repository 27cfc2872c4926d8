-- How many of the reads that tool sessions were asked for had already been started?
WITH uses AS (
    SELECT outcome, saved_seconds, unnest(tools, recursive := true)
    FROM observations WHERE in_period(position) AND kind = 'session' AND mode != 'shadow'
)
SELECT tool, count(*) FILTER (outcome IN ('hit', 'none')) AS reads,
       count(*) FILTER (outcome = 'hit') AS started, round(started / nullif(reads, 0), 3) AS share,
       round(sum(saved_seconds), 3) AS saved_seconds, sum(wasted) AS wasted_calls
FROM uses GROUP BY tool ORDER BY tool
