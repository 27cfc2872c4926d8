-- What can be put right without moving money?
SELECT 'settle' AS fix, effect AS id, attempts FROM cases
WHERE effect_state IN ('unknown', 'withheld') AND attempts > 0 AND is_exact AND effect_in_scope
  AND pending_since IS NULL
  AND subject NOT IN (SELECT subject FROM causes WHERE kind != 'stuck')
UNION ALL
SELECT 'reverse', effect, NULL FROM cases SEMI JOIN (FROM causes WHERE has_failed_late AND is_due) USING (subject)
WHERE effect_in_scope
UNION ALL
SELECT 'confirm', ticket, NULL FROM cases
WHERE downstream = 'asked' AND is_released AND hold_in_scope
  -- Once a release has been asked for again, one from before that is no evidence.
  AND NOT (coalesce(last_released_at < downstream_changed_at, false)
           AND ticket IN (SELECT hold FROM log.release_receipt))
UNION ALL
SELECT 'ask_again', cases.ticket, NULL FROM cases JOIN causes USING (subject)
WHERE kind = 'still_held' AND is_due AND downstream = 'clear' AND hold_in_scope
  AND effect_state IS DISTINCT FROM 'applied'
ORDER BY ALL
