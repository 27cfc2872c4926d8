-- What stopped the runs ahead?
SELECT boundary, pipelined, count(*) AS runs, count(*) FILTER (outcome = 'hit') AS hits
FROM observations WHERE in_period(position) AND boundary IS NOT NULL
GROUP BY boundary, pipelined ORDER BY runs DESC, boundary, pipelined
