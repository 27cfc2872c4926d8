-- What did each generation of the policy allow? One row for each tool of each generation.
SELECT generation, entry.tool, entry.digest, entry.tool_class AS class, entry.traffic,
       entry.max_ttl_ms, entry.evidence, entry.hold, entry.commits_with, entry.needs_approval,
       entry.reinstate, violation, "at", actor, position, entry.second_person_above
FROM (SELECT * EXCLUDE (tools), unnest(tools) AS entry FROM log.speculation_policy)
