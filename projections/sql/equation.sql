-- For each unit, does issued = promoted + released + expired + outstanding?
-- The first four are counted from their own events. Outstanding is what the writer last stated.
WITH counted AS (
    SELECT unit, max(position) AS position,
           count(*) FILTER (movement = 'issued') AS issued,
           count(*) FILTER (movement = 'promoted') AS promoted,
           count(*) FILTER (movement = 'released') AS released,
           count(*) FILTER (movement = 'expired') AS expired,
           coalesce(sum(amount) FILTER (movement = 'issued'), 0) AS issued_amount,
           coalesce(sum(amount) FILTER (movement = 'promoted'), 0) AS promoted_amount,
           coalesce(sum(amount) FILTER (movement = 'released'), 0) AS released_amount,
           coalesce(sum(amount) FILTER (movement = 'expired'), 0) AS expired_amount
    FROM hold_movements GROUP BY unit
), last_stated AS (
    SELECT unit,
           arg_max(outstanding_count, position) AS outstanding,
           arg_max(outstanding_amount, position) AS outstanding_amount
    FROM hold_movements GROUP BY resource, unit
), stated AS (
    SELECT unit, sum(outstanding) AS outstanding, sum(outstanding_amount) AS outstanding_amount
    FROM last_stated GROUP BY unit
)
SELECT unit, position,
       {issued: issued, promoted: promoted, released: released, expired: expired,
        outstanding: outstanding} AS counts,
       {issued: issued_amount, promoted: promoted_amount, released: released_amount,
        expired: expired_amount, outstanding: outstanding_amount} AS amounts
FROM counted JOIN stated USING (unit)
ORDER BY unit
