-- Where does each hold stand, in our books and downstream?
WITH downstream_changes AS (
    SELECT hold, 'asked' AS downstream, "at", position FROM log.release_asked
    UNION ALL
    SELECT hold, 'clear', "at", position FROM log.release_receipt
    UNION ALL
    SELECT queued.ticket, 'clear', applied."at", applied.position
    FROM log.effect_applied AS applied JOIN log.effect_queued AS queued USING (effect)
), latest AS (
    SELECT hold, arg_max(downstream, position) AS downstream, arg_max("at", position) AS changed_at
    FROM downstream_changes GROUP BY hold
)
SELECT issued.ticket AS hold, coalesce(ending.state, 'outstanding') AS state,
       coalesce(latest.downstream, 'held') AS downstream, issued.amount, issued.unit,
       ending.receipt, issued.resource, issued.run, issued.revision, issued.branch,
       issued.principal, issued.tool, issued."at" AS issued_at, issued.expires_at, ending.ended_at,
       latest.changed_at AS downstream_changed_at, issued.imported, issued.position, issued.direct,
       coalesce(issued.held_until_at, issued.expires_at) AS held_until_at, placed.ref AS placed_ref
FROM log.hold_ticket AS issued
LEFT JOIN hold_endings AS ending ON ending.hold = issued.ticket
LEFT JOIN log.hold_placed AS placed ON placed.hold = issued.ticket
LEFT JOIN latest ON latest.hold = issued.ticket
ORDER BY issued.position
