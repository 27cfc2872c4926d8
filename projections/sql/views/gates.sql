-- What did each run of the release gate find? `tool_digest` is null for the whole ledger.
SELECT command AS gate, tool_digest, ok, checks, ledger_position, "at", actor, position
FROM log.gate_judged
