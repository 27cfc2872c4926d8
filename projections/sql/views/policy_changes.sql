-- What did each generation of the policy change? One row for each tool added, removed or changed.
WITH compared AS (
    SELECT coalesce(new.generation, old.generation + 1) AS generation,
           coalesce(new.tool, old.tool) AS tool,
           CASE WHEN old.tool IS NULL THEN 'added' WHEN new.tool IS NULL THEN 'removed'
                WHEN old.class = 'FORBIDDEN' AND new.class != 'FORBIDDEN' AND new.reinstate != []
                    THEN 'reinstated'
                ELSE 'changed' END AS change,
           if(old.tool = new.tool, list_filter([
               if(old.digest != new.digest, 'digest', NULL),
               if(old.class != new.class, 'class', NULL),
               if(old.traffic != new.traffic, 'traffic', NULL),
               if(old.max_ttl_ms != new.max_ttl_ms, 'max_ttl_ms', NULL),
               if(old.evidence != new.evidence, 'evidence', NULL),
               if(old.hold IS DISTINCT FROM new.hold, 'hold', NULL),
               if(old.commits_with != new.commits_with, 'commits_with', NULL),
               if(old.needs_approval != new.needs_approval, 'needs_approval', NULL),
               if(old.second_person_above != new.second_person_above, 'second_person_above', NULL),
               if(old.reinstate != new.reinstate, 'reinstate', NULL)
           ], lambda field: field IS NOT NULL), NULL) AS fields,
           old.class AS old_class, new.class, old.traffic AS old_traffic, new.traffic,
           old.hold.limits AS old_limits, new.hold.limits AS limits, new.needs_approval,
           new.reinstate, new.evidence, coalesce(new.digest, old.digest) AS digest
    FROM policy_tools AS new
    FULL JOIN policy_tools AS old ON old.generation + 1 = new.generation AND old.tool = new.tool
)
SELECT compared.*, violation, command, "at", actor, imported, position
FROM compared JOIN log.speculation_policy USING (generation)
WHERE fields IS DISTINCT FROM []
