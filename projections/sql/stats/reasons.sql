-- Why was there no guess, why did nothing run early, or why was a right guess of no use?
SELECT kind, mode, reason, count(*) AS runs
FROM observations WHERE in_period(position) AND reason IS NOT NULL
GROUP BY kind, mode, reason ORDER BY runs DESC, kind, mode, reason
