-- Which reset of the clock went back into a period after it had been exported as closed?
-- $exports lists those periods. A pack that was exported since, or a person, settles it.
WITH exports AS (
    SELECT period, until::TIMESTAMPTZ AS until, max(closing) AS closing
    FROM (SELECT unnest($exports, recursive := true)) GROUP BY ALL
)
SELECT [command] AS ids, [closing, position] AS positions,
       format('{} reset the clock to {}, and so reopened the exported period {}: {}', command, "at",
              period, 'export it again once it has closed') AS message
FROM log.clock_reset JOIN exports ON position > closing AND "at" < until
WHERE command NOT IN (SELECT subject FROM log.finding_settled)
