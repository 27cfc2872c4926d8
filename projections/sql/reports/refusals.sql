-- How often was each refusal given?
SELECT code, op, count(*) AS refusals, count(DISTINCT actor) AS actors, min("at") AS first_at,
       max("at") AS last_at, arg_max(command, position) AS last_command
FROM refusals WHERE in_period(position)
GROUP BY code, op ORDER BY refusals DESC, code, op
