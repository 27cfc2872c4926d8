-- Is each promotion bound to the last decision of its revision, made before it?
WITH final AS (
    SELECT run, revision, max(position) AS position FROM log.branch_decided GROUP BY run, revision
)
SELECT [receipt, decision, nullif(decided.command, decision)] AS ids,
       [promotions.position, decided.position] AS positions,
       format('promotion {} of branch {} rests on {}, but the final decision of the revision {}',
              receipt, promotions.branch, decision,
              coalesce('is ' || decided.command || ', by ' || decided.principal || ' for branch '
                       || decided.branch, 'was never made')) AS message
FROM promotions
LEFT JOIN final USING (run, revision)
LEFT JOIN log.branch_decided AS decided ON decided.position = final.position
WHERE decided.command IS DISTINCT FROM decision
   OR decided.position > promotions.position
   OR decided.branch != promotions.branch
   OR decided.principal != promotions.principal
   OR decided.approval IS DISTINCT FROM promotions.approval
