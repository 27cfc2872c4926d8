-- For each violation: how much was exposed, what ran afterwards, and what was undone?
-- It counts effects, as they stood at the close. An earlier violation is listed if one of them moved.
WITH exposure AS (
    SELECT violation, count(*) AS tickets FROM exposed_tickets GROUP BY violation
), outcomes AS (
    SELECT violation, count(*) FILTER (ran = 'before') AS ran_before,
           count(*) FILTER (ran = 'after') AS ran_after,
           count(*) FILTER (state = 'withheld') AS still_withheld, max(changed_position) AS changed,
           count(*) FILTER (undone > 0) AS undone
    FROM violation_effects GROUP BY violation
)
SELECT violation, "at", actor, tool, kind, detail, coalesce(tickets, 0) AS exposed_tickets,
       coalesce(ran_before, 0) AS ran_before, coalesce(ran_after, 0) AS ran_after,
       coalesce(still_withheld, 0) AS still_withheld, coalesce(undone, 0) AS undone, reinstated_at
FROM violations LEFT JOIN exposure USING (violation) LEFT JOIN outcomes USING (violation)
WHERE in_period(position) OR in_period(changed)
ORDER BY position
