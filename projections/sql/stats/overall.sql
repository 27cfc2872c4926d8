-- How did speculations fare beside control runs and shadow guesses, pipelined or not?
-- The hit rate leaves out what was never put to the test. Running ahead has no latency of its own.
-- A shadow guess was never run, so it made no calls.
SELECT kind, mode, pipelined, count(*) AS runs, count(*) FILTER (outcome = 'hit') AS hits,
       round(hits / nullif(count(*) FILTER (outcome IN ('hit', 'miss')), 0), 3) AS hit_rate,
       round(sum(saved_seconds), 3) AS saved_seconds,
       coalesce(sum(list_sum([t.calls FOR t IN tools])) FILTER (mode != 'shadow'), 0) AS calls,
       coalesce(sum(list_sum([t.wasted FOR t IN tools])) FILTER (mode != 'shadow'), 0) AS wasted_calls,
       sum(tokens) AS tokens, sum(wasted_tokens) AS wasted_tokens,
       round(quantile_disc(latency_seconds, 0.95)
           FILTER (kind = 'branches' AND accepted_at IS NOT NULL), 3) AS p95_seconds
FROM observations WHERE in_period(position)
GROUP BY kind, mode, pipelined ORDER BY kind, mode DESC, pipelined
