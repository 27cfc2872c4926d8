-- Which breaks does this run find?
SELECT key, kind, id, name, detail, occurred_at, ticket, excess, unit, doubt
FROM causes WHERE is_due AND NOT is_undone
ORDER BY kind, name
