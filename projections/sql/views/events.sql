-- What was recorded, when, and by whom? One row for each event.
SELECT position, type, "at", actor, command, is_main, ends_command, imported, type_name,
       schema_version
FROM log.headers
ORDER BY position
