-- Was each revision of each run promoted at most once?
SELECT list(receipt ORDER BY position) AS ids, list(position) AS positions,
       format('revision {} of run {} was promoted {} times', revision, run, count(*)) AS message
FROM promotions
SEMI JOIN (SELECT run, revision FROM promotions GROUP BY ALL HAVING count(*) > 1)
    USING (run, revision)
GROUP BY run, revision
