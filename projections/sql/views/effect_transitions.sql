-- Which states did each effect and each undo enter?
SELECT effect, 'pending' AS state, NULL::VARCHAR AS ref, "at", actor, command, position
FROM effect_issues
UNION ALL
SELECT effect, 'unknown', NULL, "at", actor, command, position FROM log.effect_claimed
UNION ALL
SELECT effect, 'withheld', NULL, "at", actor, command, position FROM log.effect_withheld
UNION ALL
SELECT effect, state, NULL, "at", actor, command, position FROM log.effect_resumed
UNION ALL
SELECT effect, 'applied', ref, "at", actor, command, position FROM log.effect_applied
UNION ALL
SELECT effect, 'failed', ref, "at", actor, command, position FROM log.effect_failed
UNION ALL
SELECT effect, 'failed', NULL, "at", actor, command, position FROM log.effect_reversed
