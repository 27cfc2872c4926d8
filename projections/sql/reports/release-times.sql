-- How long did the releases confirmed in the period take, and how many were waiting at the close?
SELECT tool, count(seconds) AS confirmed, quantile_disc(seconds, 0.5) AS median_seconds,
       quantile_disc(seconds, 0.95) AS p95_seconds, max(seconds) AS max_seconds,
       count(*) FILTER (confirmed_at IS NULL) AS waiting,
       min(asked_at) FILTER (confirmed_at IS NULL) AS waiting_since
FROM releases WHERE confirmed_at IS NULL OR in_period(confirmed_position)
GROUP BY tool ORDER BY tool
