-- Did each ticket go through its states in order, and stop once it had ended?
WITH steps AS (
    SELECT ticket, state, position,
           lag(state, 1, 'nothing') OVER life AS previous, lag(position) OVER life AS previous_position
    FROM ticket_transitions
    WINDOW life AS (PARTITION BY ticket ORDER BY position)
)
SELECT [ticket] AS ids, [previous_position, position] AS positions,
       format('ticket {} went from {} to {}', ticket, previous, state) AS message
FROM steps
WHERE CASE state
    WHEN 'ISSUED' THEN previous != 'nothing'
    WHEN 'RUNNING' THEN previous != 'ISSUED'
    WHEN 'PREPARED' THEN previous != 'RUNNING'
    WHEN 'VALIDATED' THEN previous != 'PREPARED'
    WHEN 'PROMOTABLE' THEN previous != 'VALIDATED'
    WHEN 'PROMOTED' THEN previous != 'PROMOTABLE'
    ELSE previous = 'nothing'
END
