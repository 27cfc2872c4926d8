-- What happened to one hold, its ticket and its effects?
WITH own_effects AS (SELECT effect FROM effects WHERE ticket = $hold),
happenings AS (
    SELECT position, "at", actor, command, 'ticket ' || state AS what
    FROM ticket_transitions WHERE ticket = $hold
    UNION ALL
    SELECT position, ended_at, actor, receipt, 'hold ' || state FROM hold_endings WHERE hold = $hold
    UNION ALL
    SELECT position, "at", actor, command, 'dropped: ' || reason
    FROM log.ticket_dropped WHERE ticket = $hold
    UNION ALL
    SELECT position, "at", actor, command, 'release ordered: ' || reason
    FROM log.release_ordered WHERE hold = $hold
    UNION ALL
    SELECT position, "at", actor, command, 'release asked for (' || cause || ')'
    FROM log.release_asked WHERE hold = $hold
    UNION ALL
    SELECT position, "at", actor, command, 'release confirmed: ' || ref
    FROM log.release_receipt WHERE hold = $hold
    UNION ALL
    SELECT position, "at", actor, command, 'effect ' || effect || ' ' || state
    FROM effect_transitions SEMI JOIN own_effects USING (effect)
    UNION ALL
    SELECT position, "at", actor, command, op || ' refused: ' || code FROM refusals
    WHERE list_has_any(subjects, (SELECT list_append(list(effect), $hold) FROM own_effects))
)
SELECT * FROM happenings ORDER BY position
