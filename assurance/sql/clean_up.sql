-- What have violations and halts left for an operator to do?
-- The kill switch discards the live tickets of every tool, so their holds are here too.
WITH exposed AS (
    SELECT ticket, arg_max(violation, report.position) AS violation,
           min(report.position) AS first_reported,
           arg_max(reinstated_at IS NULL, report.position) AS is_shut
    FROM exposed_tickets JOIN violations AS report USING (violation) GROUP BY ticket
), stopped AS (
    SELECT ticket, command AS violation FROM log.ticket_discarded WHERE cause = 'report_violation'
), leaks AS (
    -- Two sources may show the same charge.
    SELECT *, (excess - coalesce(promised, 0))::BIGINT AS owed
    FROM breaks LEFT JOIN break_undos USING (ticket)
    WHERE kind = 'unpromoted_effect' AND state != 'closed'
    QUALIFY row_number() OVER (PARTITION BY ticket ORDER BY excess DESC NULLS LAST, key) = 1
), refunded AS (
    SELECT ticket AS hold, true AS is_refunded FROM break_undos
    WHERE given >= coalesce((SELECT excess FROM leaks WHERE leaks.ticket = break_undos.ticket), 1)
), unapproved AS (
    SELECT effect FROM effects JOIN exposed USING (ticket)
    JOIN log.effect_applied AS applied USING (effect)
    WHERE applied.position > first_reported AND effect IN (
        SELECT effect FROM effect_transitions WHERE state IN ('withheld', 'pending', 'unknown')
        GROUP BY effect HAVING arg_max(state, position) = 'withheld')
), undos AS (
    -- One that failed with no attempt was cancelled, which is an operator's own decision.
    SELECT effect, undoes, coalesce(effects.amount, 1) AS amount, effects.position,
           failed.position AS failed_position
    FROM effects JOIN exposed USING (ticket)
    LEFT JOIN (SELECT effect, position FROM effect_transitions WHERE state = 'failed') AS failed USING (effect)
    WHERE undoes IS NOT NULL AND break IS NULL
      AND (state != 'failed' OR (attempts > 0 AND failed.position > first_reported))
), intended AS (
    SELECT undoes, position, sum(amount) OVER (PARTITION BY undoes ORDER BY position) AS total
    FROM (SELECT undoes, amount, position FROM undos
          UNION ALL
          SELECT undoes, -amount, failed_position FROM undos WHERE failed_position IS NOT NULL)
), refused AS (
    -- The most that was ever being given back, less what still is.
    SELECT undoes AS effect, max(total) - arg_max(total, position) AS shortfall
    FROM intended GROUP BY undoes HAVING shortfall > 0
), owing AS (
    -- Where less may have been taken, only the operator knows how much, and says so with an undo.
    SELECT effect, ticket, unit, position, shortfall IS NOT NULL AS was_refused,
           if(effect IN (FROM unapproved EXCEPT SELECT effect FROM doubted_effects),
              net - undoing, shortfall)::BIGINT AS owed
    FROM net_effects LEFT JOIN refused USING (effect)
), work AS (
    SELECT if(is_refunded, 'confirm', 'release') AS action,
           hold AS id, hold AS ticket, amount, unit,
           coalesce(stopped.violation, exposed.violation) AS violation,
           if(is_refunded, 'it was taken there, and has been given back',
              'its release is not confirmed') AS why, position
    FROM holds LEFT JOIN refunded USING (hold)
    LEFT JOIN stopped ON stopped.ticket = hold LEFT JOIN exposed ON exposed.ticket = hold
    WHERE downstream = 'asked' AND NOT imported
      AND (is_refunded OR hold NOT IN (SELECT ticket FROM leaks WHERE ticket IS NOT NULL))
    UNION ALL
    SELECT if(attempts = 0, 'resume or cancel', 'resume'), effect, ticket, amount, unit, violation,
           if(attempts = 0, 'it was never sent', 'it may have been sent'), position
    FROM effects JOIN exposed USING (ticket) WHERE state = 'withheld'
    UNION ALL
    SELECT if(was_refused, 'compensate again', 'compensate'), effect, ticket,
           if(unit IS NULL, NULL, owed), unit, violation,
           if(was_refused, 'its undo was refused', 'it was applied while withheld'), position
    FROM owing JOIN exposed USING (ticket) WHERE is_shut AND owed > 0
    UNION ALL
    SELECT 'compensate what was taken', effect, ticket, NULL, unit, violation,
           'it was applied while withheld, and a break says that less may have been taken', position
    FROM doubted_effects JOIN exposed USING (ticket) ANTI JOIN refused USING (effect)
    WHERE is_shut AND effect IN (FROM unapproved) AND undone + undoing = 0
    UNION ALL
    SELECT 'compensate break', key, ticket, owed, unit, violation,
           'it was applied there, and never promoted', position
    FROM leaks JOIN exposed USING (ticket) WHERE owed > 0
    UNION ALL
    SELECT 'refund by hand', key, ticket, NULL, NULL, violation, detail, position
    FROM leaks JOIN exposed USING (ticket) WHERE excess IS NULL AND state != 'accepted'
    UNION ALL
    SELECT 'deliver', effect, ticket, amount, unit, violation,
           'this undo is queued, and not yet applied', position
    FROM effects JOIN exposed USING (ticket)
    WHERE undoes IS NOT NULL AND state IN ('pending', 'unknown') AND NOT imported
), shut AS (
    SELECT tool, arg_max(violation, position) AS violation, min(position) AS shut_position FROM violations
    WHERE reinstated_at IS NULL
      AND tool IN (SELECT tool FROM policy_tools WHERE class NOT IN ('PURE_READ', 'FORBIDDEN'))
    GROUP BY tool
)
SELECT * EXCLUDE (position) FROM (
    SELECT action, id, tool, work.amount, work.unit, violation, why, work.position
    FROM work JOIN ticket_issues USING (ticket)
    WHERE violation IS NOT NULL
    UNION ALL
    -- A shut tool still runs normally, and nothing withholds that. Its earlier holds are left to
    -- reconciliation, which knows nothing of other calls.
    SELECT 'review', call, tool, amount, unit, violation,
           'it ran with no speculation, and ' || coalesce(outcome, 'its outcome is unknown'), calls.position
    FROM calls JOIN shut USING (tool)
    LEFT JOIN (SELECT hold AS call, amount, unit FROM direct_holds) USING (call)
    WHERE NOT speculated AND (unit IS NULL OR calls.position > shut_position)
) ORDER BY action, position
