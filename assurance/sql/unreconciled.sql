-- Which dry-run and hold tools have run early since position $since, with no look at the
-- downstream's own records in the last day that followed their first $tickets tickets, or all?
WITH used AS (
    SELECT issued.tool, class, list_max(min(issued.position, $tickets)) AS sampled
    FROM ticket_issues AS issued
    JOIN policy_tools AS entry
      ON entry.generation = policy_generation AND entry.digest = tool_digest
    WHERE issued.position > $since AND NOT direct AND coalesce(issued.tool = $tool, true)
      AND class IN ('DRY_RUN_VERIFIED', 'BOUNDED_HOLD')
    GROUP BY ALL
)
SELECT tool, class FROM used
ANTI JOIN reconciliations AS run
  ON run.ledger_position >= sampled AND run.rows > 0 AND run."at" > $now - INTERVAL 1 DAY
 AND run.voided_at IS NULL AND (coalesce(run.tools, []) = [] OR list_contains(run.tools, tool))
ORDER BY tool
