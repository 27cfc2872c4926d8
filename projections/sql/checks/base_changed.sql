-- Did every version that a promoted ticket was bound to stand still, from its issue to its
-- promotion, and did the selector read that same version?
WITH reports AS (
    SELECT position, principals, unnest(versions, recursive := true) FROM log.versions_reported
), own AS (
    -- A principal sees the reports for everyone, and those that name it.
    SELECT DISTINCT unnest(principals) AS viewer, resource FROM reports
), seen AS (
    SELECT [] AS viewers, position, resource, version FROM reports WHERE len(principals) = 0
    UNION ALL
    SELECT [viewer], position, resource, version FROM reports JOIN own USING (resource)
    WHERE len(principals) = 0 OR list_contains(principals, viewer)
), changes AS (
    SELECT *, lag(version) OVER (PARTITION BY viewers, resource ORDER BY position) AS previous
    FROM seen QUALIFY previous IS DISTINCT FROM version
), bases AS (
    SELECT receipt, ticket, principal, issued_position, position,
           unnest(base_versions, recursive := true)
    FROM promoted_tickets
), bound AS (
    SELECT bases.*, if(viewer IS NULL, [], [viewer]) AS viewers
    FROM bases LEFT JOIN own ON own.viewer = bases.principal AND own.resource = bases.resource
), selector AS (
    SELECT receipt, unnest(base_versions, recursive := true) FROM promotions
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
ASOF LEFT JOIN changes ON changes.viewers = bound.viewers AND changes.resource = bound.resource
    AND changes.position < bound.position
WHERE selector.version IS DISTINCT FROM bound.version
   OR changes.version != bound.version
   OR (previous IS NOT NULL AND changes.position > issued_position)
