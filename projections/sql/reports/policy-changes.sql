-- Who changed the policy, a limit or a reinstatement, and on what evidence?
SELECT "at", actor, command, generation, tool, change, fields, old_class, class, old_traffic,
       traffic, old_limits, limits, reinstate, violation, evidence
FROM policy_changes WHERE in_period(position)
ORDER BY generation, tool
