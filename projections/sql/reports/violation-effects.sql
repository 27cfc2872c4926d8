-- Which effects did each violation expose, did they run before or after it, and what was undone?
-- With no unit, `taken` is 1: the call itself.
SELECT * EXCLUDE (position) FROM violation_effects WHERE in_period(position)
ORDER BY position, effect
