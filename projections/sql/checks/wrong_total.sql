-- Did the writer's stated outstanding total move by just the hold that each event opened or ended?
WITH steps AS (
    SELECT *,
           lag(outstanding_count, 1, 0) OVER books::HUGEINT + direction AS expected_count,
           lag(outstanding_amount, 1, 0) OVER books::HUGEINT + direction * amount::HUGEINT
               AS expected_amount
    FROM hold_movements
    WINDOW books AS (PARTITION BY resource, unit ORDER BY position)
)
SELECT [hold] AS ids, [position] AS positions,
       concat('when hold ', hold, ' was ', movement, ', the writer stated ', outstanding_count,
              ' holds and ', outstanding_amount, ' ', unit, ' outstanding on ', resource,
              ', but the events give ', expected_count, ' and ', expected_amount) AS message
FROM steps
WHERE outstanding_count != expected_count OR outstanding_amount != expected_amount
