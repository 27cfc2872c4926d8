-- Which undo of these targets, that has not failed, was already made for this amount and reason?
SELECT command AS id, effect, target
FROM (SELECT command, effect, undoes AS target, amount, reason, position FROM log.undo_queued
      UNION ALL
      SELECT command, effect, key, amount, reason, position FROM log.break_undo_queued)
WHERE list_contains($targets, target) AND amount = $amount AND reason = $reason
  AND effect NOT IN (SELECT effect FROM effect_transitions WHERE state = 'failed')
ORDER BY position DESC LIMIT 1
