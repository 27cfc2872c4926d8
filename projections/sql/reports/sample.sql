-- A seeded sample of the period's promotions, each with the trail of its revision, losers too.
-- It takes those with the lowest SHA-256 of `<seed>\n<receipt>`, so anyone can draw it again.
WITH chosen AS (
    SELECT receipt, run, revision, position AS promoted_position FROM promotions
    WHERE in_period(position)
    ORDER BY sha256(getvariable('seed') || chr(10) || receipt) LIMIT getvariable('sample_size')
)
SELECT receipt, position, "at", type, actor, command, what
FROM chosen JOIN history USING (run, revision)
ORDER BY promoted_position, position
