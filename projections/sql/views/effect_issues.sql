-- What entered the outbox: each promotion's effects, their undos, and the undos of breaks?
SELECT effect, ticket, tool, amount, unit, NULL::VARCHAR AS undoes, NULL::VARCHAR AS break,
       base_versions, command, "at", actor, imported, position
FROM log.effect_queued
UNION ALL
SELECT effect, ticket, tool, amount, unit, undoes, NULL, [], command, "at", actor, imported, position
FROM log.undo_queued
UNION ALL
SELECT effect, ticket, tool, amount, unit, undoes, key, [], command, "at", actor, imported, position
FROM log.break_undo_queued
