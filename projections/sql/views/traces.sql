-- Which OpenTelemetry traces is each revision of a run linked to?
SELECT trace_id, run, revision, principal, min("at") AS linked_at, min(position) AS position
FROM log.trace_linked GROUP BY ALL
