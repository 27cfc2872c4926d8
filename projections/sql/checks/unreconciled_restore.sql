-- After each restore, has every source been reconciled over the time that may have been lost?
-- Those are the sources that were reconciled before it, and whichever answers for each hold's tool.
WITH restores AS (
    SELECT restored.command AS restore, source AS origin, restored."at", restored.position,
           last."at" AS lost_from
    FROM log.ledger_restored AS restored
    ASOF LEFT JOIN (SELECT "at", position FROM log.headers
                    WHERE ends_command AND EXISTS (FROM log.ledger_restored)) AS last
      ON last.position < restored.position
    WHERE restore NOT IN (SELECT subject FROM log.finding_settled)
), runs AS (
    FROM reconciliations WHERE voided_at IS NULL
), proofs AS (
    SELECT restore, source, tools FROM restores JOIN runs ON ledger_position >= restores.position
    -- A plain statement answers for every tool, and only agreeing shows that it was the right one.
    WHERE (tools != [] OR open_breaks = 0) AND if(lag_seconds IS NULL,
        (live OR (complete AND rows > 0))
            AND coalesce(since_at <= lost_from, true) AND coalesce(until_at >= restores."at", true),
        missing_days = [] AND EXISTS (
            FROM statement_files AS file
            WHERE file.source = runs.source AND state = 'remembered' AND file.complete
              AND file.position < runs.position AND file.until_at >= restores."at"))
), lacking AS (
    SELECT restore, 'source ' || source AS what FROM restores JOIN runs ON runs.position < restores.position
    WHERE tools != [] AND NOT EXISTS (
        FROM proofs WHERE proofs.restore = restores.restore AND (proofs.source = runs.source
              OR proofs.tools = [] OR list_has_all(proofs.tools, runs.tools)))
    UNION
    SELECT restore, 'tool ' || tool FROM restores
    ASOF JOIN (SELECT generation, position FROM log.speculation_policy) AS policy
      ON policy.position < restores.position
    JOIN (SELECT generation, tool, commits_with FROM policy_tools WHERE hold IS NOT NULL) USING (generation)
    WHERE NOT EXISTS (FROM proofs WHERE proofs.restore = restores.restore
                        AND (tools = [] OR list_has_any(tools, [tool, commits_with])))
)
SELECT [restore] AS ids, [position] AS positions,
       format('{} restored the ledger from {}, and no complete reconciliation since covers {}', restore, origin,
              coalesce(string_agg(what, ', ' ORDER BY what), 'what was lost')) AS message
FROM restores LEFT JOIN lacking USING (restore)
WHERE what IS NOT NULL OR restore NOT IN (SELECT restore FROM proofs)
GROUP BY restore, position, origin
