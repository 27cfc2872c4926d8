-- Which effects and undos were unknown or withheld at the close, and which failed or were
-- compensated in the period? `net` is what was taken less what was undone, and 1 with no unit.
WITH touched AS (
    SELECT coalesce(undoes, effect) AS effect, max(moved."at") AS touched_at
    FROM effect_transitions AS moved JOIN effect_issues USING (effect)
    WHERE in_period(moved.position) GROUP BY ALL
)
SELECT effect, if(undone + undoing > 0, 'compensated', state) AS standing, effects.tool,
       effects.unit, amount, net_effects.taken, undone, undoing, net, attempts, ref,
       coalesce(touched_at, changed_at) AS changed_at, imported
FROM effects LEFT JOIN net_effects USING (effect) LEFT JOIN touched USING (effect)
WHERE state IN ('unknown', 'withheld')
   OR effect IN (SELECT effect FROM effect_transitions WHERE state = 'failed' AND in_period(position))
   OR (undone + undoing > 0 AND touched_at IS NOT NULL)
ORDER BY effects.position
