-- Which applied effects may have less left to undo than the ledger says, going by a break?
-- Closing one by hand does not bring the money back.
SELECT * EXCLUDE (key), key AS break FROM net_effects JOIN (
    SELECT ticket, min(key) AS key FROM breaks
    WHERE (state != 'closed' OR closed_reason IS NOT NULL) AND excess IS NULL
      AND (kind IN ('amount_mismatch', 'missing_downstream', 'unknown_refund', 'chargeback')
           OR (kind IN ('duplicate', 'failed_but_applied') AND contains(id, '/undo/')))
    GROUP BY ticket) USING (ticket)
WHERE unit IS NOT NULL OR contains(key, '/undo/')
