-- Which undos were proposed, by whom, and who approved or rejected them? One row for each undo.
SELECT proposed.command AS proposal,
       CASE WHEN approved.position IS NOT NULL THEN 'approved'
            WHEN rejected.position IS NOT NULL THEN 'rejected' ELSE 'open' END AS state,
       undo.target, undo.is_break, undo.ticket, undo.amount, undo.unit, proposed.reason,
       proposed.actor AS proposed_by, proposed."at" AS proposed_at,
       approved.actor AS approved_by, rejected.actor AS rejected_by,
       coalesce(approved."at", rejected."at") AS decided_at, effects[place] AS effect,
       proposed.position, coalesce(approved.position, rejected.position) AS decided_position
FROM (SELECT *, unnest(undos) AS undo, generate_subscripts(undos, 1) AS place FROM log.undos_proposed)
    AS proposed
LEFT JOIN log.undos_approved AS approved ON approved.proposal = proposed.command
LEFT JOIN log.undos_rejected AS rejected ON rejected.proposal = proposed.command
ORDER BY proposed.position, place
