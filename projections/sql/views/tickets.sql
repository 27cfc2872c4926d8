-- Where does each ticket stand? `conversation` is its run, or for a guess the run that it was made for.
WITH latest AS (
    SELECT ticket, arg_max(state, position) AS state, arg_max("at", position) AS changed_at
    FROM ticket_transitions GROUP BY ticket
)
SELECT ticket, run, revision, branch, step, state, generation, principal, tool, tool_digest,
       policy_generation, is_hold, "at" AS issued_at, expires_at, changed_at, imported, position, direct,
       conversation_of(run) AS conversation
FROM ticket_issues JOIN latest USING (ticket)
ORDER BY position
