-- What do all the source's files say about the tickets in `recalled`? Of a row, the latest counts.
INSERT INTO statement BY NAME
SELECT ticket, coalesce(id, ticket) AS id, kind,
       if(kind IN ('held', 'released', 'failed'), kind, 'applied') AS state, amount, unit, "at", row_key,
       has_row_id, file
FROM recalled
QUALIFY file = max(file) OVER (PARTITION BY row_key, ticket_key) AND kind IS NOT NULL
