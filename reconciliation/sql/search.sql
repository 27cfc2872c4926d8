-- Which remembered rows are about the payment that has this $name? Of a row, the latest counts.
-- A row that was read before its charge has no ticket, and is found by the references they share.
WITH names AS (
    SELECT $name AS name
    UNION SELECT coalesce(ticket, id) FROM breaks WHERE key = $name
    UNION SELECT ticket FROM effects WHERE $name IN (effect, ref)
), named AS MATERIALIZED (
    SELECT row_key, ticket, refs FROM remembered
    WHERE ticket IN (FROM names) OR id IN (FROM names) OR list_contains(refs, $name)
       OR (ticket IS NULL AND foreign_id(coalesce(id, refs[-1])) IN (FROM names))
), payments AS MATERIALIZED (
    SELECT ticket FROM named WHERE ticket IS NOT NULL
    UNION SELECT ticket FROM ticket_issues WHERE ticket IN (FROM names)
    UNION SELECT ticket FROM (SELECT ticket, unnest(refs) AS ref FROM remembered WHERE ticket IS NOT NULL)
          WHERE ref IN (SELECT unnest(refs) FROM named WHERE ticket IS NULL)
), ours AS (
    SELECT ticket, effect, ref FROM effects SEMI JOIN payments USING (ticket)
), ties AS (
    SELECT ref, min(ticket) AS tied FROM (
        SELECT ticket, unnest(refs) AS ref FROM remembered SEMI JOIN payments USING (ticket)
        UNION SELECT ticket, unnest([effect, ref]) FROM ours
        UNION SELECT ticket, ticket FROM payments)
    GROUP BY ref
), loose AS (
    SELECT row_key, min(tied) AS tied
    FROM (SELECT row_key, unnest(list_append(refs, id)) AS ref FROM remembered WHERE ticket IS NULL)
    JOIN ties USING (ref) GROUP BY row_key
)
SELECT min(file) OVER (PARTITION BY row_key, kind, amount, unit), "at", kind, amount, unit,
       coalesce(ticket, tied), id, refs,
       coalesce(list_contains((SELECT list(ref) FROM ours), refs[1]), false)
FROM remembered LEFT JOIN loose USING (row_key)
WHERE kind IS NOT NULL
  AND (ticket IN (FROM payments) OR tied IS NOT NULL OR row_key IN (SELECT row_key FROM named))
QUALIFY file = max(file) OVER (PARTITION BY row_key)
ORDER BY "at", file, row_key
