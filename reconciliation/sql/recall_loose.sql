-- Which remembered rows were about no ticket when they were read? The ledger may know them by now.
CREATE OR REPLACE TEMP TABLE statement AS
SELECT id, refs, kind, if(kind IN ('held', 'released', 'failed'), kind, 'applied') AS state, amount, unit, "at",
       row_key, has_row_id, file
FROM remembered WHERE ticket_key IS NULL
QUALIFY file = max(file) OVER (PARTITION BY row_key) AND kind IS NOT NULL
