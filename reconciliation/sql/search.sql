-- Which remembered rows are about the payment that has this $name? Of a row, the latest counts.
WITH names AS (
    SELECT $name AS name
    UNION SELECT coalesce(ticket, id) FROM breaks WHERE key = $name
    UNION SELECT ticket FROM effect_issues WHERE effect = $name
), named AS (
    SELECT row_key, ticket_key FROM remembered
    WHERE ticket IN (FROM names) OR id IN (FROM names) OR list_contains(refs, $name)
       OR (ticket IS NULL AND foreign_id(coalesce(id, refs[-1])) IN (FROM names))
)
SELECT min(file) OVER (PARTITION BY row_key, kind, amount, unit), "at", kind, amount, unit, ticket, id, refs
FROM remembered
WHERE kind IS NOT NULL
  AND (ticket_key IN (SELECT ticket_key FROM named) OR row_key IN (SELECT row_key FROM named))
QUALIFY file = max(file) OVER (PARTITION BY row_key)
ORDER BY "at", file, row_key
