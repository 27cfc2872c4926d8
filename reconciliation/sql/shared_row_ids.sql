-- Which row id do two different rows of a statement have? Only one would be remembered.
WITH repeated AS (
    SELECT row_id FROM statement WHERE kind IS NOT NULL AND has_row_id
    GROUP BY row_id HAVING count(*) > 1
), versions AS (
    SELECT row_id, min(line) AS line FROM statement SEMI JOIN repeated USING (row_id)
    WHERE kind IS NOT NULL GROUP BY row_id, kind, amount, unit, id
)
SELECT left(replace(row_id, chr(31), ' '), 80), min(line), max(line)
FROM versions GROUP BY row_id HAVING count(*) > 1
ORDER BY 2 LIMIT 1
