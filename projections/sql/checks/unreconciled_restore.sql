-- Has each restore been followed by a reconciliation? What was lost may have changed the world.
SELECT [command] AS ids, [position] AS positions,
       format('the ledger was restored from {}, and has not been reconciled since', source) AS message
FROM log.ledger_restored
WHERE position > (SELECT coalesce(max(ledger_position), 0) FROM reconciliations
                  WHERE voided_at IS NULL)
