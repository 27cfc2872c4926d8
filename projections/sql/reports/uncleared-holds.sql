-- Which expired holds had no downstream cleared by the close?
-- Earlier ones count too, so it does not use `in_period`.
SELECT hold, tool, resource, amount, unit, run, ended_at AS expired_at,
       downstream_changed_at AS asked_at, imported
FROM holds WHERE state = 'expired' AND downstream != 'clear'
ORDER BY position
