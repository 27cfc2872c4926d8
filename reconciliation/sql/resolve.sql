-- Which ticket is each row about? A row names it by our id, or by a reference that the ledger
-- recorded for just one ticket of this source. The row gets that `ticket`, and an `id` of ours.
ALTER TABLE statement ADD COLUMN IF NOT EXISTS ticket VARCHAR;

CREATE OR REPLACE TEMP TABLE names AS
SELECT rowid AS row, kind, id AS name, 0 AS place FROM statement WHERE id IS NOT NULL
UNION ALL
SELECT rowid, kind, unnest(refs), generate_subscripts(refs, 1) FROM statement;

CREATE OR REPLACE TEMP TABLE resolved AS
WITH undos AS (
    SELECT effect, ticket FROM effect_issues WHERE undoes IS NOT NULL
), mentions AS MATERIALIZED (
    SELECT ref, coalesce(our_refs.ticket, undos.ticket) AS ticket, undos.effect AS undo
    FROM our_refs LEFT JOIN undos USING (effect) WHERE ref IN (SELECT name FROM names)
), tickets_named AS MATERIALIZED (
    SELECT ticket, in_scope(issued.tool) OR in_scope(coalesce(direct_commits_with, commits_with)) AS is_own
    FROM ticket_issues AS issued LEFT JOIN policy_tools
      ON policy_tools.generation = issued.policy_generation AND digest = issued.tool_digest
    WHERE ticket IN (SELECT ticket FROM mentions
                     UNION ALL SELECT ticket_of(name) FROM names WHERE place = 0)
), by_ref AS (
    SELECT ref AS name, min(ticket) AS ticket,
           if(count(*) = 1, min(undo), NULL) AS undo
    FROM mentions JOIN tickets_named USING (ticket) WHERE is_own
    GROUP BY ref HAVING min(ticket) = max(ticket)
), candidates AS (
    -- Lowest first: a refund's own undo, our id, the references in order, and last an id that
    -- only ends like one of ours.
    SELECT row, ticket, name AS id, if(name = ticket, 0, 100) AS rank
    FROM names JOIN tickets_named ON ticket = ticket_of(name) WHERE place = 0
    UNION ALL
    SELECT row, ticket, name, -1 FROM names JOIN undos ON effect = name WHERE place = 0
    UNION ALL
    SELECT row, ticket, if(starts_with(kind::VARCHAR, 'chargeback'), ticket, coalesce(undo, ticket)),
           if(undo IS NOT NULL AND kind IN ('refund', 'refund_failed'), -1, place + 1)
    FROM names JOIN by_ref USING (name)
)
SELECT row, arg_min(ticket, rank) AS ticket, arg_min(id, rank) AS id FROM candidates GROUP BY row;

UPDATE statement SET ticket = resolved.ticket, id = resolved.id
FROM resolved WHERE statement.rowid = resolved.row;

DROP TABLE names;
DROP TABLE resolved
