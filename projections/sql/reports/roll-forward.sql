-- Does opening + issued - promoted - released - expired = closing, by unit and tool?
-- Opening and closing are the holds outstanding at each end, so no term is a remainder.
WITH issues AS (
    SELECT ticket AS hold, unit, tool, amount, position FROM log.hold_ticket
), terms AS (
    SELECT unit, tool, amount, 'opening' AS term FROM issues
    ANTI JOIN (SELECT hold FROM hold_endings WHERE NOT in_period(position)) USING (hold)
    WHERE NOT in_period(position)
    UNION ALL
    SELECT unit, tool, amount, 'issued' FROM issues WHERE in_period(position)
    UNION ALL
    SELECT ended.unit, tool, ended.amount, state
    FROM hold_endings AS ended LEFT JOIN issues USING (hold) WHERE in_period(ended.position)
    UNION ALL
    SELECT unit, tool, amount, 'closing' FROM issues ANTI JOIN hold_endings USING (hold)
), totals AS (
    SELECT unit, tool, term, unnest(['holds', 'amount']) AS measure,
           unnest([count(*), sum(amount)]) AS total
    FROM terms GROUP BY unit, tool, term
)
SELECT unit, tool, measure,
       sum(if(term = 'opening', total, 0)) AS opening, sum(if(term = 'issued', total, 0)) AS issued,
       sum(if(term = 'promoted', total, 0)) AS promoted,
       sum(if(term = 'released', total, 0)) AS released,
       sum(if(term = 'expired', total, 0)) AS expired, sum(if(term = 'closing', total, 0)) AS closing,
       opening + issued - promoted - released - expired = closing AS balances
FROM totals GROUP BY unit, tool, measure
ORDER BY unit, tool, measure DESC
