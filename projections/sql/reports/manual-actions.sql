-- Who released, compensated, cancelled, resumed, closed or erased something, and why?
WITH actions AS (
    SELECT ordered."at", ordered.actor, 'release' AS action, hold AS subject, amount, unit, reason,
           ordered.command, ordered.position
    FROM log.release_ordered AS ordered LEFT JOIN log.hold_ticket ON ticket = hold
    UNION ALL
    SELECT "at", actor, 'compensation', undoes, amount, unit, reason, command, position
    FROM log.undo_queued
    UNION ALL
    SELECT "at", actor, 'compensation', key, amount, unit, reason, command, position
    FROM log.break_undo_queued
    UNION ALL
    SELECT "at", actor, 'cancellation', effect, NULL, NULL, ref, command, position
    FROM log.effect_failed WHERE caused_by IS NULL
      AND (attempt IS NULL OR effect NOT IN (SELECT effect FROM log.effect_claimed))
    UNION ALL
    SELECT "at", actor, 'failure after acceptance', effect, NULL, NULL, ref, command, position
    FROM log.effect_failed SEMI JOIN log.effect_pending USING (effect)
    UNION ALL
    SELECT "at", actor, 'late failure', effect, amount, unit, reason, command, position
    FROM log.effect_reversed
    UNION ALL
    SELECT "at", actor, 'settlement', subject, NULL, NULL, reason, command, position
    FROM log.finding_settled
    UNION ALL
    SELECT "at", actor, 'resumption', effect, NULL, NULL, reason, command, position
    FROM log.effect_resumed
    UNION ALL
    SELECT "at", actor, 'erasure', coalesce(run, principal), NULL, NULL, reason, command, position
    FROM log.erasure_ordered
    UNION ALL
    -- A run records itself after the breaks that it closes, so no earlier run can be cited.
    SELECT closed."at", closed.actor, 'break closed', key, NULL, NULL, reason, command, closed.position
    FROM log.break_closed AS closed ANTI JOIN reconciliations AS run
      ON run.reconciliation = closed.reconciliation AND run.position > closed.position
     AND run.actor = closed.actor AND starts_with(key, run.source || '/')
    UNION ALL
    SELECT "at", actor, 'void', reconciliation, NULL, NULL, reason, command, position
    FROM log.reconciliation_voided
    UNION ALL
    SELECT "at", actor, 'quiet day', source || ' ' || name, NULL, NULL, NULL, command, position
    FROM log.statement_taken WHERE digest IS NULL
    UNION ALL
    SELECT "at", actor, 'erasure of rows', source, NULL, NULL, reason, command, position
    FROM log.statements_erased
    UNION ALL
    SELECT "at", actor, 'clock reset', NULL, NULL, NULL, reason, command, position
    FROM log.clock_reset
    UNION ALL
    SELECT "at", actor, 'restore', source, NULL, NULL, NULL, command, position
    FROM log.ledger_restored
    UNION ALL
    SELECT "at", actor, 'key rotation', verifier_key, NULL, NULL, reason, command, position
    FROM log.key_rotated
)
FROM actions WHERE in_period(position) ORDER BY position
