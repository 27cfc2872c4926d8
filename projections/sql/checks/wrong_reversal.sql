-- Did each effect or undo that failed late fail once, after it was applied, for what it had moved?
SELECT [effect] AS ids, [applied.position, reversed.position] AS positions,
       concat('effect ', effect, ' failed late', ' for ' || reversed.amount, ', but ', CASE
           WHEN NOT coalesce(applied.position < reversed.position, false) THEN 'had not been applied'
           WHEN times > 1 THEN 'more than once'
           ELSE 'had moved ' || coalesce(applied.amount, queued.amount) END) AS message
FROM (SELECT *, count(*) OVER (PARTITION BY effect) AS times FROM log.effect_reversed) AS reversed
LEFT JOIN log.effect_applied AS applied USING (effect)
LEFT JOIN effect_issues AS queued USING (effect)
WHERE NOT coalesce(applied.position < reversed.position, false) OR times > 1
   OR reversed.amount IS DISTINCT FROM coalesce(applied.amount, queued.amount)
