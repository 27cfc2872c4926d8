-- Which applied effects may have less left to undo than the ledger says, going by a break?
-- Closing one by hand does not bring the money back.
SELECT * FROM net_effects WHERE unit IS NOT NULL AND ticket IN (
    SELECT ticket FROM breaks WHERE (state != 'closed' OR closed_reason IS NOT NULL) AND excess IS NULL
      AND kind IN ('amount_mismatch', 'missing_downstream', 'unknown_refund', 'chargeback'))
