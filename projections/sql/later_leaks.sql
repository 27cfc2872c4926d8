-- Which losers' effects of the period did a reconciliation find only after its close?
-- A period's last statement always comes after it. A row with no time goes by its ticket's.
SELECT source, subject, ticket, run, detail, found."at", found.position
FROM log.break_found AS found JOIN ticket_issues AS issued USING (ticket)
WHERE kind = 'unpromoted_effect' AND found.position > $closing
  AND coalesce(occurred_at, issued."at") >= getvariable('since')::TIMESTAMPTZ
  AND coalesce(occurred_at, issued."at") < getvariable('close')::TIMESTAMPTZ
