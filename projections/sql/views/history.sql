-- What happened, to what, and who did it? One row for each event.
SELECT position, "at", type, actor, command, run, revision, principal, tool, ticket, what, imported
FROM event_subjects JOIN event_texts USING (position)
