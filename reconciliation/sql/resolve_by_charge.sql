-- Which of the rows that are left name a payment that only its charge's row ties to a ticket?
-- A charge is never tied this way, since a bank's references can be shared by a whole batch.
UPDATE statement SET ticket = tied.ticket, id = tied.ticket
FROM (
    SELECT row, min(ticket) AS ticket
    FROM (SELECT rowid AS row, unnest(refs) AS ref FROM statement
          WHERE ticket IS NULL AND kind NOT IN ('held', 'released', 'charge'))
    JOIN (SELECT ticket, unnest(refs) AS ref FROM statement WHERE kind = 'charge'
          UNION ALL
          SELECT ticket, unnest(refs) FROM remembered WHERE kind = 'charge') USING (ref)
    GROUP BY row HAVING min(ticket) = max(ticket)
) AS tied
WHERE statement.rowid = tied.row
