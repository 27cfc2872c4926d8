-- Did every version that a promoted ticket was bound to stand still, from its issue to its
-- promotion, and did the selector read that same version?
WITH bound AS (
    SELECT receipt, ticket, issued_position, position, unnest(base_versions, recursive := true)
    FROM promoted_tickets
), selector AS (
    SELECT receipt, unnest(base_versions, recursive := true) FROM promotions
), reports AS (
    SELECT position, unnest(versions, recursive := true) FROM log.versions_reported
), changes AS (
    SELECT *, lag(version) OVER (PARTITION BY resource ORDER BY position) AS previous
    FROM reports QUALIFY previous IS DISTINCT FROM version
)
SELECT [bound.receipt, ticket] AS ids, [bound.position, changes.position] AS positions,
       format('promotion {} took ticket {}, bound to {} at {}, but {}',
              bound.receipt, ticket, bound.resource, bound.version, CASE
           WHEN selector.version IS DISTINCT FROM bound.version
               THEN 'the selector read ' || coalesce(selector.version, 'no version')
           WHEN changes.version != bound.version THEN changes.version || ' had been reported'
           ELSE previous || ' had been reported in between'
       END) AS message
FROM bound
LEFT JOIN selector ON selector.receipt = bound.receipt AND selector.resource = bound.resource
ASOF LEFT JOIN changes ON changes.resource = bound.resource AND changes.position < bound.position
WHERE selector.version IS DISTINCT FROM bound.version
   OR changes.version != bound.version
   OR (previous IS NOT NULL AND changes.position > issued_position)
