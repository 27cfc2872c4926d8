-- What went back for each payment, and which of our undos does that account for?
-- These are the refunds that name only their payment. With no amount or unit, each counts as 1.
CREATE OR REPLACE TEMP TABLE return_rows AS
SELECT subject, kind IN ('refund', 'refund_failed') AS is_refund, listed."at", listed.unit,
       if(kind IN ('refund', 'chargeback'), 1, -1) AS sign,
       listed.amount IS NULL OR (ticket IS NOT NULL AND our_unit IS NULL) AS is_counted,
       if(is_counted, 1, abs(listed.amount)) AS size,
       coalesce(lower(listed.unit) != lower(our_unit), false) AS is_other_unit
FROM rows_by_subject AS listed JOIN cases USING (subject)
WHERE kind IN ('refund', 'refund_failed', 'chargeback', 'chargeback_won');

CREATE OR REPLACE TEMP TABLE unnamed_undos AS
WITH by_size AS (
    SELECT subject AS ticket, size, sum(sign) AS refunds, min(sign) < 0 AS has_failed_there,
           bool_or(is_counted) AS is_counted
    FROM return_rows WHERE is_refund AND NOT is_other_unit GROUP BY subject, size
), pools AS (
    SELECT ticket, sum(size * refunds) AS pool, bool_or(is_counted) AS is_counted
    FROM by_size GROUP BY ticket
), undos AS (
    SELECT subject, ticket, effect_state, our_amount, pool,
           if(is_counted, 1, coalesce(our_amount, 1)) AS size,
           (effect_state != 'applied', effect_position) AS place
    FROM cases LEFT JOIN pools USING (ticket)
    WHERE undoes IS NOT NULL AND effect_state != 'failed' AND row_count IS NULL
), paired AS (
    -- A refund of just its amount goes to an undo first,
    SELECT undos.*, has_failed_there,
           row_number() OVER (PARTITION BY ticket, size ORDER BY place) <= coalesce(refunds, 0)
               AS is_paired
    FROM undos LEFT JOIN by_size USING (ticket, size)
)
-- and what is left, to the oldest undos that it is enough for.
SELECT subject, ticket, effect_state, our_amount, size, has_failed_there,
       is_paired OR coalesce(
           sum(size) OVER (PARTITION BY ticket ORDER BY NOT is_paired, place) <= pool, false)
           AS is_matched
FROM paired;

CREATE OR REPLACE TEMP TABLE returns AS
WITH totals AS (
    SELECT subject, max(unit) AS returned_unit, bool_or(is_other_unit) AS has_other_unit,
           min("at") FILTER (is_refund) AS refunded_at, min("at") FILTER (NOT is_refund) AS disputed_at,
           coalesce(sum(sign * size) FILTER (is_refund AND NOT is_other_unit), 0) AS refunded,
           coalesce(sum(sign * size) FILTER (is_refund AND is_other_unit), 0) AS refunded_otherwise,
           greatest(coalesce(sum(sign * size) FILTER (NOT is_refund), 0), 0) AS disputed,
           greatest(-coalesce(sum(sign * size) FILTER (NOT is_refund), 0), 0) AS won_back
    FROM return_rows GROUP BY subject
)
SELECT totals.*, greatest(refunded - coalesce(undone, 0), 0) AS unexplained
FROM totals LEFT JOIN (
    SELECT ticket AS subject, sum(size) AS undone FROM unnamed_undos GROUP BY ticket) USING (subject)
