-- How much of what breaks found on each ticket is being given back?
-- With no unit, it counts calls. `promised` is queued or applied, and `given` is applied.
SELECT ticket, sum(coalesce(amount, 1)) AS promised,
       coalesce(sum(coalesce(amount, 1)) FILTER (state = 'applied'), 0) AS given
FROM effects WHERE break IS NOT NULL AND state != 'failed' GROUP BY ticket
