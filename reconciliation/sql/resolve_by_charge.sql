-- Which of the rows that are left name a payment that only another row ties to a ticket? Money that
-- goes back follows its charge, and money that comes in again follows what it reverses.
-- A charge is never tied this way, since a bank's references can be shared by a whole batch.
UPDATE statement SET ticket = tied.ticket, id = tied.ticket
FROM (
    SELECT row, min(ticket) AS ticket
    FROM (SELECT rowid AS row, kind::VARCHAR AS kind, unnest(refs) AS ref FROM statement
          WHERE ticket IS NULL AND kind NOT IN ('held', 'released', 'failed', 'charge')) AS loose
    JOIN (SELECT ticket, kind::VARCHAR AS kind, unnest(refs) AS ref FROM statement
          UNION ALL
          SELECT ticket, kind, unnest(refs) FROM remembered) AS known USING (ref)
    WHERE known.kind IN ('charge', CASE loose.kind WHEN 'chargeback_won' THEN 'chargeback'
                                                   WHEN 'refund_failed' THEN 'refund' END)
    GROUP BY row HAVING min(ticket) = max(ticket)
) AS tied
WHERE statement.rowid = tied.row
