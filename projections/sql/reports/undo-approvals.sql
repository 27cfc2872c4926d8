-- Which undos needed a second person, who proposed each, and who approved or rejected it?
-- Those that were still open at the close are here too.
SELECT proposal, state, target, amount, unit, reason, proposed_by, proposed_at, approved_by,
       rejected_by, decided_at, effect
FROM proposals WHERE state = 'open' OR in_period(decided_position)
ORDER BY position, target
