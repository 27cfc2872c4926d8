-- What does a statement's cell say? Each macro gives NULL for one that it cannot read for certain.
-- `statements/query.py` puts together those that a source's mapping needs.
CREATE OR REPLACE TEMP MACRO tidy(cell) AS
    CASE WHEN cell >= '!' AND cell < '~' AND cell[-1] BETWEEN '!' AND '~' THEN cell
         WHEN cell != ''
             THEN nullif(regexp_replace(cell, '^[\s\pZ\pC]+|[\s\pZ\pC]+$', '', 'g'), '') END;

CREATE OR REPLACE TEMP MACRO has_text(cell) AS regexp_matches(cell, '[^\s\pZ\pC]');

CREATE OR REPLACE TEMP MACRO reference(cell) AS
    if(list_contains(['NOTPROVIDED', 'NOT PROVIDED', 'NONREF', 'N/A', 'NULL', '-'], upper(cell)),
       NULL, cell);

-- What a spreadsheet makes of a long number: an exponent, a point or groups of three.
CREATE OR REPLACE TEMP MACRO is_rounded(cell) AS
    CASE WHEN cell < ':' AND (contains(cell, '+') OR contains(cell, '.') OR contains(cell, ','))
         THEN regexp_matches(
             cell, '^(\d([.,]\d+)?[Ee]\+\d\d|\d{15,}[.,]0+|\d{1,3}([.,]\d{3}){5,})($|\x1f)') END;

CREATE OR REPLACE TEMP MACRO distinct_in_order(cells) AS nullif(
    list_filter(cells, lambda cell, n: cell IS NOT NULL AND list_position(cells, cell) = n), []);

-- Remembered rows are known by this, so it must never change.
CREATE OR REPLACE TEMP MACRO lasting_key(content) AS ('0x' || left(md5(content), 16))::UBIGINT;

CREATE OR REPLACE TEMP MACRO sign_of(unit) AS CASE
    WHEN unit = 'EUR' THEN '€' WHEN unit = 'GBP' THEN '£' WHEN unit = 'INR' THEN '₹'
    WHEN unit IN ('JPY', 'CNY') THEN '¥'
    WHEN unit IN ('USD', 'CAD', 'AUD', 'NZD', 'HKD', 'SGD', 'MXN') THEN '$' ELSE '' END;

-- The text without its own currency, in parts. Digits may be grouped only by threes.
CREATE OR REPLACE TEMP MACRO amount_parts(cell, unit) AS regexp_extract(
    replace(replace(upper(cell), upper(coalesce(unit, '')), chr(1)), sign_of(upper(unit)), chr(1)),
    getvariable('amount_pattern'), ['before', 'whole', 'fraction', 'after']);

-- Digits are moved as text, so no amount is ever a float, and none is rounded.
CREATE OR REPLACE TEMP MACRO minor_units(parts, digits) AS
    CASE WHEN parts.whole || parts.fraction != '' AND rtrim(parts.fraction[digits + 1:], '0') = ''
          AND parts.before || parts.after IN ('', '+', '-', '−', '()')
         THEN try_cast('0' || regexp_replace(parts.whole, '\D', '', 'g')
                       || rpad(parts.fraction[:digits], digits::INTEGER, '0') AS BIGINT)
              * if(parts.before || parts.after IN ('', '+'), 1, -1) END;

-- Most amounts are written just as DuckDB would write them, and need no regular expression.
CREATE OR REPLACE TEMP MACRO is_plain_whole(cell) AS
    try_cast(cell AS BIGINT)::VARCHAR = cell AND cell != '-9223372036854775808';

CREATE OR REPLACE TEMP MACRO is_plain_decimal(cell, digits) AS CASE digits
    WHEN 2 THEN try_cast(cell AS DECIMAL(18, 2))::VARCHAR = cell
    WHEN 3 THEN try_cast(cell AS DECIMAL(18, 3))::VARCHAR = cell END;

-- Of a charges' and a refunds' column, the one that is not in use may have a dash.
CREATE OR REPLACE TEMP MACRO unless_dash(cell) AS
    if(list_contains(['-', '--', '–', '—', '−'], cell), NULL, cell);

-- A time as its clock and its zone, which may be ''. The usual forms need no regular expression.
CREATE OR REPLACE TEMP MACRO iso_parts(cell) AS CASE
    WHEN cell LIKE '____-__-__' OR cell LIKE '____-__-_____:__:__'
        THEN {'clock': cell, 'zone': ''}
    WHEN cell LIKE '____-__-_____:__:__%' AND cell[20] IN ('Z', '+', '-', ' ')
        THEN {'clock': cell[:19], 'zone': ltrim(cell[20:])}
    ELSE regexp_extract(
        cell, '^(\d{4}-\d\d-\d\d(?:(?:T| +)\d\d?:\d\d(?::\d\d(?:\.\d+)?)?)?) *(.*)$',
        ['clock', 'zone']) END;

CREATE OR REPLACE TEMP MACRO parts_around_zone(cell, pattern) AS
    {'clock': regexp_extract(cell, pattern, 1) || regexp_extract(cell, pattern, 3),
     'zone': regexp_extract(cell, pattern, 2)};

CREATE OR REPLACE TEMP MACRO at_offset(clock, seconds) AS
    try(make_timestamptz(epoch_us(clock) - seconds::BIGINT * 1000000));

-- An offset or a zone's full name. DuckDB would guess at an abbreviation, so it gets none.
CREATE OR REPLACE TEMP MACRO in_stated_zone(clock, zone) AS CASE
    WHEN zone[1] IN ('+', '-') AND zone[2:3] < '24'
        THEN try_cast(clock::VARCHAR || zone AS TIMESTAMPTZ)
    WHEN upper(zone[:4]) IN ('UTC+', 'UTC-', 'GMT+', 'GMT-')
        THEN try_cast(clock::VARCHAR || regexp_replace(zone[4:], '^(.)(\d)(:|$)', '\10\2\3')
                      AS TIMESTAMPTZ)
    WHEN zone >= 'A' AND (contains(zone, '/') OR strlen(zone) > 4)
        THEN try_cast(clock::VARCHAR || ' ' || zone AS TIMESTAMPTZ) END;

-- As text that sorts by line, which is cheaper to carry than a struct.
CREATE OR REPLACE TEMP MACRO problem(line, field, cell) AS
    format('{:012} {} {}', coalesce(line, 0), field, left(coalesce(cell, ''), 80))
