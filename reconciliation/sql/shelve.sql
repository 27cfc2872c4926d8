-- What is remembered of a file? Its rows, each once, with the ticket that it is about.
-- A row replaces any earlier one with its key. Where that one was about another ticket, a row with
-- no kind is added under that ticket, so that reading one ticket's rows is always enough.

-- An id that only ends like one of ours is kept under no ticket, so that every run looks at it.
UPDATE statement SET ticket = NULL WHERE id IN (
    SELECT id FROM (SELECT id FROM statement WHERE contains(id, '/'))
    ANTI JOIN effect_issues ON effect = id);

CREATE OR REPLACE TEMP TABLE earlier AS
SELECT row_key, ticket, coalesce(id, ticket) AS id, refs, kind, amount, unit FROM overlapping
WHERE row_key IN (SELECT row_key FROM statement) AND kind IS NOT NULL
QUALIFY file = max(file) OVER (PARTITION BY row_key);

-- A report with fewer columns says less about the same row, and must not untie it from its payment.
UPDATE statement SET
    ticket = earlier.ticket, id = coalesce(earlier.id, statement.id),
    refs = if(len(statement.refs) > ifnull(len(earlier.refs), 0), statement.refs, earlier.refs)
FROM earlier
WHERE earlier.row_key = statement.row_key
  AND (statement.ticket IS NULL OR (statement.ticket = earlier.ticket AND statement.id = statement.ticket));

-- Nor does it take back what the customer paid, where it has only the converted amount.
UPDATE statement SET amount = earlier.amount, unit = earlier.unit
FROM earlier
WHERE getvariable('lacks_original') AND earlier.row_key = statement.row_key
  AND earlier.kind = statement.kind AND lower(earlier.unit) != lower(statement.unit);

CREATE OR REPLACE TEMP TABLE shelved AS
SELECT row_key, key_of(ticket) AS ticket_key, ticket, nullif(id, ticket) AS id, refs,
       kind::VARCHAR AS kind, amount, unit, "at", has_row_id
FROM (SELECT DISTINCT ON (row_key) * FROM statement)
UNION ALL BY NAME
SELECT DISTINCT row_key, key_of(earlier.ticket) AS ticket_key, earlier.ticket
FROM earlier JOIN statement USING (row_key) WHERE earlier.ticket IS DISTINCT FROM statement.ticket
