-- What did applications measure of each speculation, control run and guess?
-- A hit saves the time from its start until it was accepted or complete, whichever came first.
SELECT run, kind, mode, outcome, reason, boundary, pipelined, started_at, completed_at, accepted_at,
       ended_at, epoch(ended_at - started_at) AS latency_seconds,
       if(mode = 'speculated' AND outcome = 'hit',
          greatest(epoch(least(accepted_at, completed_at) - started_at), 0), 0) AS saved_seconds,
       tools, tokens, wasted_tokens, "at", actor, position
FROM log.speculation_observed
