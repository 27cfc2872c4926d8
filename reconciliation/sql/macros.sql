-- What several steps share. Python adds `is_covered(moment)`: whether the statements are complete
-- around that moment, and far enough past it, for what they lack to be missing.
-- `is_refund_covered` is the same for a refund, which the payout of an earlier day may have.
CREATE OR REPLACE TEMP MACRO ticket_of(id) AS
    CASE WHEN contains(id, '/') THEN substr(id, instr(id, '/') + 1) ELSE id END;

CREATE OR REPLACE TEMP MACRO in_scope(tool) AS
    len(getvariable('tools')) = 0 OR list_contains(getvariable('tools'), tool);

CREATE OR REPLACE TEMP MACRO in_window(moment) AS
    coalesce(moment >= getvariable('since'), true) AND coalesce(moment < getvariable('until'), true);

-- It is stored with the rows, so it must never change.
CREATE OR REPLACE TEMP MACRO key_of(ticket) AS ('0x' || left(md5(ticket), 16))::UBIGINT;

-- The same as `foreign_id` in Python.
CREATE OR REPLACE TEMP MACRO foreign_id(name) AS 'row-' || left(sha256(trim(name)), 16)
