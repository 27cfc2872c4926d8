-- Which commands were refused, and why?
SELECT command, op, code, message, run, principal, subjects, "at", actor, position
FROM log.command_refused
