-- What does each row of a statement say? `raw` has its cells as text, and the variables hold
-- the source's mapping. A row that cannot be read for certain has a `problem`.
CREATE OR REPLACE TEMP MACRO tidy(cell) AS
    CASE WHEN cell >= '!' AND cell < '~' AND cell[-1] BETWEEN '!' AND '~' THEN cell
         ELSE nullif(regexp_replace(cell, '^[\s\pZ\pC]+|[\s\pZ\pC]+$', '', 'g'), '') END;

CREATE OR REPLACE TEMP MACRO sign_of(unit) AS CASE
    WHEN unit = 'EUR' THEN '€' WHEN unit = 'GBP' THEN '£' WHEN unit = 'INR' THEN '₹'
    WHEN unit IN ('JPY', 'CNY') THEN '¥'
    WHEN unit IN ('USD', 'CAD', 'AUD', 'NZD', 'HKD', 'SGD', 'MXN') THEN '$' ELSE '' END;

-- The text without its own currency, in parts. Digits may be grouped only by threes.
CREATE OR REPLACE TEMP MACRO amount_parts(cell, unit) AS regexp_extract(
    replace(replace(upper(cell), upper(coalesce(unit, '')), chr(1)), sign_of(upper(unit)), chr(1)),
    getvariable('amount_pattern'), ['before', 'whole', 'fraction', 'after']);

-- Digits are moved as text, so no amount is ever a float, and none is rounded.
CREATE OR REPLACE TEMP MACRO minor_units(parts, scale) AS
    CASE WHEN parts.whole != '' AND rtrim(parts.fraction[scale + 1:], '0') = ''
          AND parts.before || parts.after IN ('', '+', '-', '−', '()')
         THEN try_cast(regexp_replace(parts.whole, '\D', '', 'g')
                       || rpad(parts.fraction[:scale], scale::INTEGER, '0') AS BIGINT)
              * if(parts.before || parts.after IN ('', '+'), 1, -1) END;

-- As text that sorts by line, which is cheaper to carry than a struct.
CREATE OR REPLACE TEMP MACRO problem(line, field, cell) AS
    format('{:012} {} {}', coalesce(line, 0), field, left(cell, 80));

CREATE OR REPLACE TEMP TABLE statement AS
WITH cells AS (
    SELECT line, tidy(id) AS id, tidy(state) AS state_cell, tidy(amount) AS amount_cell,
           coalesce(tidy(unit), getvariable('unit')) AS unit, tidy(time) AS time_cell,
           tidy(unit) AS unit_cell
    FROM raw
), parsed AS (
    SELECT *,
           CASE WHEN getvariable('state') IS NOT NULL THEN getvariable('state')
                WHEN list_contains(getvariable('released'), lower(state_cell)) THEN 'released'
                WHEN list_contains(getvariable('applied'), lower(state_cell)) THEN 'applied'
                WHEN list_contains(getvariable('held'), lower(state_cell)) THEN 'held'
                WHEN list_contains(getvariable('ignored'), lower(coalesce(state_cell, '')))
                    THEN 'ignored'
           END AS state,
           CASE WHEN getvariable('is_unscaled') AND try_cast(amount_cell AS BIGINT)::VARCHAR = amount_cell
                    THEN amount_cell::BIGINT
                WHEN amount_cell IS NOT NULL THEN minor_units(
                    amount_parts(amount_cell, unit),
                    coalesce(getvariable('scales')[upper(unit)], getvariable('scale')))
           END AS amount,
           CASE WHEN time_cell IS NULL THEN NULL
                WHEN getvariable('has_date_format') THEN try(
                    try_strptime(time_cell, getvariable('date_format'))::TIMESTAMPTZ)
                WHEN regexp_matches(time_cell, getvariable('time_pattern'))
                    THEN try_cast(time_cell AS TIMESTAMPTZ)
           END AS "at"
    FROM cells
)
SELECT id, try_cast(state AS ENUM('held', 'applied', 'released')) AS state,
       if(getvariable('negate'), -amount, amount) AS amount, unit, "at",
       CASE WHEN state = 'ignored' OR (id IS NULL AND (getvariable('skip_rows_without_id')
                OR coalesce(state_cell, amount_cell, unit_cell, time_cell) IS NULL)) THEN 'skip'
            WHEN id IS NULL THEN problem(line, 'id', '')
            WHEN strlen(id) > 1000 OR strlen(unit) > 200
                THEN problem(line, 'length', id)
            WHEN state IS NULL THEN problem(line, 'state', coalesce(state_cell, ''))
            WHEN amount IS NULL AND amount_cell IS NOT NULL
                THEN problem(line, 'amount', amount_cell)
            WHEN time_cell IS NOT NULL AND coalesce(year("at") NOT BETWEEN 1970 AND 9000, true)
                THEN problem(line, 'time', time_cell)
       END AS problem
FROM parsed;

-- As a WHERE above, this would make DuckDB parse each row twice.
DELETE FROM statement WHERE problem = 'skip'
