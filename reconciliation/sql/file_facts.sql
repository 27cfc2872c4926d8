-- What does the file that was just read add, and how much of it is about this ledger?
SELECT count(*) AS rows,
       count(*) FILTER (EXISTS (
           FROM earlier WHERE earlier.row_key = shelved.row_key AND earlier.kind = shelved.kind
            AND earlier.amount IS NOT DISTINCT FROM shelved.amount
            AND earlier.unit IS NOT DISTINCT FROM shelved.unit)) AS repeated,
       count(*) FILTER (is_foreign AND NOT is_skipped) AS unmatched,
       count(*) FILTER (is_foreign AND is_skipped) AS skipped
FROM (SELECT *, ticket IS NULL AND NOT coalesce(starts_with(id, getvariable('unrecorded_prefix'))
                    OR starts_with(id, getvariable('probe_prefix')), false) AS is_foreign,
             list_contains(getvariable('skip_unmatched'), CASE kind WHEN 'capture_reversal' THEN 'charge'
                 WHEN 'refund_failed' THEN 'refund' WHEN 'chargeback_won' THEN 'chargeback'
                 ELSE kind END) AS is_skipped
      FROM shelved WHERE kind IS NOT NULL) AS shelved
