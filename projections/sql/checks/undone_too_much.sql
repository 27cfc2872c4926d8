-- Did the undos of an effect ever come to more than it took? Those that failed do not count.
WITH undos AS (
    SELECT effect, undoes, coalesce(amount, 1) AS amount, position FROM log.undo_queued
), totals AS (
    SELECT position, sum(change) OVER (PARTITION BY undoes ORDER BY position) AS total
    FROM (SELECT undoes, amount AS change, position FROM undos
          UNION ALL
          SELECT undoes, -undos.amount, ended.position
          FROM undos JOIN (SELECT effect, position FROM log.effect_failed
                           UNION ALL SELECT effect, position FROM log.effect_reversed) AS ended USING (effect))
)
SELECT [undos.effect, undoes] AS ids, [applied.position, undos.position] AS positions,
       format('with {}, the undos of {} come to {}, and it took {}',
              undos.effect, undoes, total, coalesce(applied.amount, 1)) AS message
FROM undos JOIN totals USING (position) JOIN log.effect_applied AS applied ON applied.effect = undoes
WHERE total > coalesce(applied.amount, 1)
