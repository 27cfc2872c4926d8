-- Which effects did each violation expose, did they run before or after it, and what was undone?
-- An earlier violation's are listed if they or their undos moved in the period.
-- With no unit, `taken` is 1: the call itself.
SELECT * EXCLUDE (position, changed_position) FROM violation_effects
WHERE in_period(position) OR in_period(changed_position)
ORDER BY position, effect
