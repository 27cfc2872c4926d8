-- Which policy was in force?
FROM policy_tools WHERE generation = (SELECT max(generation) FROM log.speculation_policy)
ORDER BY tool
