-- Was each ticket promoted before it expired?
SELECT [receipt, ticket] AS ids, [issued_position, position] AS positions,
       format('promotion {} took ticket {} at {}, and it had expired at {}',
              receipt, ticket, "at", expires_at) AS message
FROM promoted_tickets WHERE "at" >= expires_at
