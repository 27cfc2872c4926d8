-- What is left of each applied effect after compensation?
-- With no unit, `taken` is 1: the call itself. `undoing` is queued, and not yet applied.
-- One that failed later has taken 0.
WITH undos AS (
    SELECT undoes AS effect,
           sum(coalesce(amount, 1)) FILTER (state = 'applied') AS undone,
           sum(coalesce(amount, 1)) FILTER (state NOT IN ('applied', 'failed')) AS undoing
    FROM effects WHERE undoes IS NOT NULL AND break IS NULL GROUP BY undoes
)
SELECT effect, queued.command AS promotion, queued.ticket, queued.tool, queued.unit,
       if(reversed.effect IS NULL, coalesce(applied.amount, 1), 0) AS taken, coalesce(undos.undone, 0) AS undone,
       coalesce(undos.undoing, 0) AS undoing,
       taken - coalesce(undos.undone, 0) AS net,
       applied."at" AS applied_at, applied.position
FROM log.effect_queued AS queued
JOIN log.effect_applied AS applied USING (effect)
LEFT JOIN log.effect_reversed AS reversed USING (effect)
LEFT JOIN undos USING (effect)
