-- What have violations and halts left for an operator to do?
-- The kill switch discards the live tickets of every tool, so their holds are here too.
WITH exposed AS (
    SELECT ticket, arg_max(violation, report.position) AS violation,
           arg_max(reinstated_at IS NULL, report.position) AS is_shut
    FROM exposed_tickets JOIN violations AS report USING (violation) GROUP BY ticket
), stopped AS (
    SELECT ticket, command AS violation FROM log.ticket_discarded WHERE cause = 'report_violation'
), leaks AS (
    FROM breaks WHERE kind = 'unpromoted_effect' AND state != 'closed'
), refunded AS (
    SELECT DISTINCT ticket AS hold, true AS is_refunded
    FROM effects WHERE break IS NOT NULL AND state = 'applied'
), undos AS (
    FROM effects WHERE undoes IS NOT NULL AND break IS NULL
), refused AS (
    -- One that was never sent was cancelled, which is an operator's own decision.
    SELECT undoes FROM undos GROUP BY undoes
    HAVING arg_max(state = 'failed' AND attempts > 0, position)
), never_resumed AS (
    SELECT effect FROM log.effect_withheld AS withheld
    WHERE command IN (SELECT violation FROM violations) AND NOT EXISTS (
        FROM log.effect_resumed AS resumed
        WHERE resumed.effect = withheld.effect AND resumed.position > withheld.position)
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
    SELECT 'compensate', effect, ticket, amount, unit, violation,
           if(effect IN (FROM refused), 'its undo was refused', 'it was applied while withheld'),
           position
    FROM effects JOIN exposed USING (ticket)
    WHERE state = 'applied' AND undoes IS NULL AND is_shut
      AND (effect IN (FROM refused) OR (
           effect IN (FROM never_resumed)
           AND effect NOT IN (SELECT undoes FROM undos WHERE state != 'failed')))
    UNION ALL
    SELECT 'compensate break', key, ticket, excess, unit, violation,
           'it was applied there, and never promoted', position
    FROM leaks JOIN exposed USING (ticket)
    WHERE NOT EXISTS (FROM effects WHERE break = key AND state != 'failed')
    UNION ALL
    SELECT 'deliver', effect, ticket, amount, unit, violation,
           'this undo is queued, and not yet applied', position
    FROM effects JOIN exposed USING (ticket)
    WHERE undoes IS NOT NULL AND state IN ('pending', 'unknown') AND NOT imported
)
SELECT action, id, tool, work.amount, work.unit, violation, why
FROM work JOIN ticket_issues USING (ticket)
WHERE violation IS NOT NULL
ORDER BY action, work.position
