-- Which applied effects may have taken less than the ledger says, going by a break?
SELECT * FROM net_effects WHERE unit IS NOT NULL AND ticket IN (
    SELECT ticket FROM breaks WHERE state != 'closed' AND excess IS NULL
      AND kind IN ('amount_mismatch', 'missing_downstream'))
