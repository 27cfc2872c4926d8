-- How much was taken and undone in the period, and how much was unknown at the close?
-- With no unit, calls are counted. Undos of breaks stand apart: no promotion took that.
-- What failed after it was applied comes off in the period in which it failed.
WITH movements AS (
    SELECT queued.unit, queued.tool,
           CASE WHEN break IS NOT NULL THEN 'breaks_undone'
                WHEN undoes IS NOT NULL THEN 'undone' ELSE 'taken' END AS term,
           sign * coalesce(moved.amount, queued.amount, 1) AS amount
    FROM (SELECT effect, amount, 1 AS sign, position FROM log.effect_applied
          UNION ALL SELECT effect, amount, -1, position FROM log.effect_reversed) AS moved
    JOIN effect_issues AS queued USING (effect)
    WHERE in_period(moved.position)
    UNION ALL
    SELECT unit, tool, if(undoes IS NULL, 'unknown', 'unknown_undos'), coalesce(amount, 1)
    FROM effects WHERE state = 'unknown' OR (state = 'withheld' AND attempts > 0)
)
SELECT unit, tool, sum(if(term = 'taken', amount, 0)) AS taken,
       sum(if(term = 'undone', amount, 0)) AS undone, taken - undone AS net,
       sum(if(term = 'unknown', amount, 0)) AS unknown,
       sum(if(term = 'unknown_undos', amount, 0)) AS unknown_undos,
       sum(if(term = 'breaks_undone', amount, 0)) AS breaks_undone
FROM movements GROUP BY unit, tool ORDER BY unit, tool
