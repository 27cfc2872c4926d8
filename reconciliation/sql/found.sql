-- Which breaks does this run find?
SELECT getvariable('source') || '/' || kind || '/' || id AS key, kind, id, detail, occurred_at,
       ticket, excess, unit
FROM causes WHERE is_due AND NOT is_undone
ORDER BY kind, id
LIMIT $limit
