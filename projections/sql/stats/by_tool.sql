-- How did each tool fare? It has a hit where one of its calls was promoted.
-- A run's time and tokens count for every tool that it used, so these rows do not add up.
WITH uses AS (
    SELECT pipelined, outcome, saved_seconds, wasted_tokens, unnest(tools, recursive := true)
    FROM observations WHERE in_period(position) AND mode != 'shadow'
)
SELECT tool, pipelined, count(*) AS runs, count(*) FILTER (outcome = 'hit' AND wasted < calls) AS hits,
       round(hits / nullif(count(*) FILTER (outcome IN ('hit', 'miss')), 0), 3) AS hit_rate,
       round(coalesce(sum(saved_seconds) FILTER (wasted < calls), 0), 3) AS saved_seconds,
       sum(calls) AS calls, sum(wasted) AS wasted_calls, sum(wasted_tokens) AS wasted_tokens
FROM uses WHERE calls > 0 GROUP BY tool, pipelined ORDER BY tool, pipelined
