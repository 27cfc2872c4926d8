-- What does each event say, in words?
SELECT position, 'the log opened, with the key ' || verifier_key AS what FROM log.ledger_opened
UNION ALL SELECT position, 'the ledger was restored from ' || source FROM log.ledger_restored
UNION ALL
SELECT position, concat('the key is now ', verifier_key, ': ', reason) FROM log.key_rotated
UNION ALL SELECT position, 'schema ' || name || ' published' FROM log.schema_published
UNION ALL SELECT position, concat(op, ' refused: ', code, ': ', message) FROM log.command_refused
UNION ALL SELECT position, concat(op, ' changed nothing for ', subject) FROM log.command_repeated
UNION ALL SELECT position, concat('expiries checked: ', expired, ' due') FROM log.expiries_checked
UNION ALL SELECT position, concat('clock reset from ', was_at, ': ', reason) FROM log.clock_reset
UNION ALL
SELECT position, concat('policy generation ', generation, ' in force, with ', len(tools), ' tools',
                        ', forced by violation ' || violation)
FROM log.speculation_policy
UNION ALL SELECT position, concat('policy generation ', generation, ' kept') FROM log.policy_kept
UNION ALL
SELECT position, concat('violation shut ', tool, ' (', tool_digest, '): ', kind, ': ', detail)
FROM log.violation_reported
UNION ALL
SELECT position, concat('run ', run, ' at revision ', revision, ', for ', principal) FROM log.plan_set
UNION ALL
SELECT position, 'versions: ' || array_to_string([v.resource || ' at ' || v.version FOR v IN versions], ', ')
    || if(len(principals) > 0, ', for ' || array_to_string(principals, ', '), '')
FROM log.versions_reported
UNION ALL
SELECT position, concat('ticket ', ticket, ' issued for ', tool, ': branch ', branch, ', step ', step,
                        ', generation ', generation, ', until ', expires_at)
FROM log.speculation_ticket
UNION ALL
SELECT position, concat(if(direct, 'direct hold ', 'hold '), ticket, ' issued for ', amount, ' ', unit,
                        ' of ', resource, ': branch ', branch,
                        if(direct, '', concat(', step ', step, ', generation ', generation)),
                        ', until ', expires_at, ', held there until ' || held_until_at,
                        ', approved: ' || approval, ', made at ' || made_at)
FROM log.hold_ticket
UNION ALL SELECT position, concat('hold ', hold, ' placed, reference ', ref) FROM log.hold_placed
UNION ALL SELECT position, concat('direct hold ', hold, ' taken') FROM log.hold_taken
UNION ALL
SELECT position, concat('call ', call, ' of ', tool, ' started with no ticket', ', in branch ' || branch,
                        if(started_at < "at" - INTERVAL 5 SECOND, ', at ' || started_at, ''))
FROM log.call_started
UNION ALL SELECT position, concat('call ', call, ' ', outcome, ' ' || error) FROM log.call_ended
UNION ALL SELECT position, concat('ticket ', ticket, ' ', state) FROM log.ticket_advanced
UNION ALL
SELECT position, concat('ticket ', ticket, ' PREPARED', if(intent_digest IS NULL, '', ', with an intent'))
FROM log.ticket_prepared
UNION ALL
SELECT position, concat('result of ticket ', ticket, ' stored', ', fresh until ' || fresh_until_at)
FROM log.result_stored
UNION ALL
SELECT position, concat('observed ', kind, ', ', mode, ': ', outcome, ' (' || reason || ')',
                        ', stopped by ' || boundary)
FROM log.speculation_observed
UNION ALL SELECT position, 'linked to trace ' || trace_id FROM log.trace_linked
UNION ALL SELECT position, concat('ticket ', ticket, ' dropped: ', reason) FROM log.ticket_dropped
UNION ALL
SELECT position, concat('ticket ', ticket, ' DISCARDED by ', cause) FROM log.ticket_discarded
UNION ALL SELECT position, concat('ticket ', ticket, ' EXPIRED') FROM log.ticket_expired
UNION ALL SELECT position, concat('ticket ', ticket, ' PROMOTED') FROM log.ticket_promoted
UNION ALL
SELECT position, concat('branch ', branch, ' chosen for ', principal, ', approved: ' || approval)
FROM log.branch_decided
UNION ALL
SELECT position, concat('branch ', branch, ' promoted on decision ', decision, ': ',
                        if(tickets = [], if(branch = '(nothing)', 'nothing to do', 'nothing had run early'),
                           array_to_string([t.ticket FOR t IN tickets], ', ')))
FROM log.promotion_receipt
UNION ALL SELECT position, concat('hold ', hold, ' promoted') FROM log.hold_promoted
UNION ALL SELECT position, concat('hold ', hold, ' released') FROM log.hold_released
UNION ALL SELECT position, concat('hold ', hold, ' expired') FROM log.hold_expired
UNION ALL SELECT position, concat('release of ', hold, ' ordered: ', reason) FROM log.release_ordered
UNION ALL
SELECT position, concat('release of ', hold, ' asked for (', cause, ')') FROM log.release_asked
UNION ALL
SELECT position, concat('release of ', hold, ' confirmed, reference ', ref) FROM log.release_receipt
UNION ALL
SELECT position, concat('effect ', effect, ' queued for ', tool, ', up to ' || amount || ' ' || unit)
FROM log.effect_queued
UNION ALL
SELECT position, concat('effect ', effect, ' claimed, attempt ', attempt) FROM log.effect_claimed
UNION ALL
SELECT position, concat('effect ', effect, ' applied', ', taking ' || amount, ', reference ' || ref)
FROM log.effect_applied
UNION ALL
SELECT position, concat('effect ', effect, ' failed', ' because of ' || caused_by, ': ' || ref)
FROM log.effect_failed
UNION ALL
SELECT position, concat('effect ', effect, ' pending downstream', ', reference ' || ref)
FROM log.effect_pending
UNION ALL
SELECT position, concat('effect ', effect, ' failed after it was applied',
                        ', for ' || amount || ' ' || unit, ': ', reason)
FROM log.effect_reversed
UNION ALL
SELECT position, concat('proposed to undo ', array_to_string(
           [concat(u.amount || ' ' || u.unit || ' of ', u.target) FOR u IN undos], ', '), ': ', reason)
FROM log.undos_proposed
UNION ALL SELECT position, concat('proposal ', proposal, ' approved') FROM log.undos_approved
UNION ALL SELECT position, concat('proposal ', proposal, ' rejected: ', reason) FROM log.undos_rejected
UNION ALL SELECT position, concat(subject, ' settled by hand: ', reason) FROM log.finding_settled
UNION ALL SELECT position, concat('one part of a large ', op, ' ends') FROM log.command_paused
UNION ALL SELECT position, concat('effect ', effect, ' withheld') FROM log.effect_withheld
UNION ALL SELECT position, concat('effect ', effect, ' resumed: ', reason) FROM log.effect_resumed
UNION ALL
SELECT position, concat('undo ', effect, ' queued', ' for ' || amount || ' ' || unit, ': ', reason)
FROM log.undo_queued
UNION ALL
SELECT position, concat('undo ', effect, ' of break ', key, ' queued',
                        ' for ' || amount || ' ' || unit, ': ', reason)
FROM log.break_undo_queued
UNION ALL
SELECT position, concat('bodies of ', 'run ' || run, 'principal ' || principal, ' erased (', erased,
                        '): ', reason)
FROM log.erasure_ordered
UNION ALL SELECT position, concat('bodies of ticket ', ticket, ' erased') FROM log.bodies_erased
UNION ALL
SELECT position, concat('reconciled with ', source, ': ', rows, ' rows, ', open_breaks, ' open breaks',
                        ', no file for ' || nullif(array_to_string(missing_days, ', '), ''))
FROM log.reconciliation_ran
UNION ALL
SELECT position, if(digest IS NULL,
    concat('nothing moved at ', source, ' from ', since_at, ' to ', until_at),
    concat('file ', name, ' of ', source, ' read: ', rows, ' rows, covering ',
           coalesce(since_at::VARCHAR, 'all history'), ' to ', until_at))
FROM log.statement_taken
UNION ALL
SELECT position, concat(reconciliation, ' of ', source, ' voided: ', reason)
FROM log.reconciliation_voided
UNION ALL
SELECT position, concat('rows of ', source, ' before ', until_at, ' erased: ', reason)
FROM log.statements_erased
UNION ALL
SELECT position, concat('break ', key, ' found by ', reconciliation, ': ', detail) FROM log.break_found
UNION ALL
SELECT position, concat('break ', key, ' closed by ', coalesce(reconciliation, 'hand'),
                        ': ' || reason)
FROM log.break_closed
UNION ALL
SELECT position, concat('break ', key, ' accepted until ', until_at, ': ', reason)
FROM log.break_accepted
UNION ALL
SELECT position, concat('job ', job, ', due at ', scheduled_at, ', ended with status ', exit_status)
FROM log.job_ran
UNION ALL
SELECT position, concat('the gate ', if(ok, 'passed', 'failed'), ' for ',
                        coalesce(tool_digest, 'the ledger'))
FROM log.gate_judged
