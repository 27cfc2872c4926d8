-- Which open breaks may rest on rows that were erased or lost?
CREATE OR REPLACE TEMP TABLE forgotten_breaks AS
SELECT key, kind, id, detail, occurred_at, ticket, excess, unit FROM own_breaks
WHERE state != 'closed' AND occurred_at <= getvariable('forgotten_until')
