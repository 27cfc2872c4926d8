-- Which names did downstreams give to our holds, effects and undos? It reads copies of the
-- views, which stay whole when the books are narrowed.
CREATE OR REPLACE TEMP VIEW our_refs AS
SELECT ref, effect, if(contains(effect, '/undo/'), NULL, ticket_of(effect)) AS ticket
FROM (SELECT ref, effect FROM log.all_effect_applied UNION ALL SELECT ref, effect FROM log.all_effect_failed
      UNION ALL SELECT ref, effect FROM log.all_effect_pending)
UNION ALL
SELECT ref, NULL, hold FROM log.all_release_receipt
UNION ALL
SELECT ref, NULL, hold FROM log.all_hold_placed
