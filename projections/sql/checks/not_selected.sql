-- Are the promoted tickets just those that the receipts name, of the branch that was decided on,
-- and issued before that decision? Only a direct hold is taken with no decision.
WITH named AS (
    SELECT receipt, run, revision, branch, decision, position, unnest(tickets).ticket AS ticket
    FROM promotions
), taken AS (
    SELECT taken.command AS receipt, ticket
    FROM log.hold_taken AS taken JOIN log.hold_ticket ON ticket = hold WHERE direct
)
SELECT [receipt, ticket] AS ids, [named.position, promoted.position] AS positions,
       format('promotion {} {}', receipt, CASE
           WHEN named.position IS NULL THEN format('does not name ticket {}, yet promoted it', ticket)
           WHEN promoted.position IS NULL THEN format('names ticket {}, yet did not promote it', ticket)
           ELSE format('promoted ticket {}, which decision {} did not choose', ticket, decision)
       END) AS message
FROM named
FULL JOIN (FROM promoted_tickets ANTI JOIN taken USING (receipt, ticket)) AS promoted
    USING (receipt, ticket)
LEFT JOIN log.branch_decided AS decided ON decided.command = decision
WHERE named.position IS NULL OR promoted.position IS NULL
   OR promoted.run != named.run OR promoted.revision != named.revision
   OR promoted.branch != named.branch
   OR issued_position > decided.position
