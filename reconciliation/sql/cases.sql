-- What do the two sides say about each subject that triage kept?
CREATE OR REPLACE TEMP TABLE rows_by_subject AS
SELECT coalesce(queued.ticket, id) AS subject, id, state, listed.amount, listed.unit, listed."at"
FROM suspect_statement AS listed LEFT JOIN log.effect_queued AS queued ON queued.effect = id;

CREATE OR REPLACE TEMP TABLE suspect_rows AS
WITH ours AS (
    SELECT coalesce(holds.hold, if(undoes IS NULL, ticket, effect)) AS subject,
           coalesce(holds.hold, ticket) AS ticket, holds.state AS hold_state, downstream,
           downstream_changed_at, ended_at, effect, effects.state AS effect_state, undoes,
           attempts, changed_at, first_claimed_at,
           coalesce(taken, effects.amount, holds.amount) AS our_amount,
           coalesce(effects.unit, holds.unit) AS our_unit
    FROM holds FULL JOIN effects ON holds.hold = if(undoes IS NULL, ticket, effect)
)
SELECT * FROM ours FULL JOIN rows_by_subject USING (subject);

CREATE OR REPLACE TEMP MACRO in_scope(tool) AS
    len(getvariable('tools')) = 0 OR list_contains(getvariable('tools'), tool);

CREATE OR REPLACE TEMP TABLE cases AS
WITH strays AS (
    -- A row can also name a ticket with no hold, or an effect that a promotion never queued.
    SELECT subject, issued.ticket
    FROM (SELECT DISTINCT subject FROM suspect_rows WHERE ticket IS NULL)
    JOIN ticket_issues AS issued ON issued.ticket = split_part(subject, '/', -1)
    WHERE issued.ticket NOT IN (SELECT ticket FROM log.effect_queued)
      AND (subject = issued.ticket OR (ticket_of(subject) = issued.ticket
           AND split_part(subject, '/', 1) IN (
               SELECT command FROM refusals WHERE op = 'promote'
               UNION ALL SELECT receipt FROM promotions)))
), grouped AS (
    SELECT subject, any_value(coalesce(suspect_rows.ticket, strays.ticket)) AS ticket,
           any_value(COLUMNS(['hold_state', 'downstream', 'downstream_changed_at', 'ended_at',
                              'effect', 'effect_state', 'undoes', 'attempts', 'changed_at',
                              'first_claimed_at', 'our_amount', 'our_unit'])),
           coalesce(min(id) FILTER (state = 'applied'), min(id)) AS id,
           count(state) AS row_count, count(DISTINCT id) AS id_count,
           coalesce(min("at") FILTER (state = 'applied'), max("at")) AS "at",
           count(*) FILTER (state = 'applied') AS applied_rows,
           count(*) FILTER (state = 'held') AS held_rows,
           count(*) FILTER (state = 'released') AS released_rows,
           -- Rows that all have a time are a journal, in which a later row replaces an earlier one.
           count("at") = count(state) AS is_journal,
           max("at") FILTER (state = 'held') AS last_held_at,
           max("at") FILTER (state = 'released') AS last_released_at,
           -- Refunds are often written as negative amounts.
           sum(if(undoes IS NULL, amount, abs(amount))) FILTER (state = 'applied') AS applied_amount,
           count(amount) FILTER (state = 'applied') AS applied_amounts,
           list_sort(list(DISTINCT unit) FILTER (state = 'applied' AND unit IS NOT NULL)) AS applied_units,
           max(amount) FILTER (state = 'held') AS held_amount,
           max(unit) FILTER (state = 'held') AS held_unit
    FROM suspect_rows LEFT JOIN strays USING (subject)
    GROUP BY subject
)
SELECT grouped.*,
       held_rows > 0 AND NOT (is_journal AND (
           applied_rows > 0 OR coalesce(last_released_at >= last_held_at, false))) AS is_held,
       applied_rows > 0 AND applied_amounts = applied_rows
           AND list_distinct([lower(unit) FOR unit IN applied_units]) = [lower(our_unit)] AS is_in_our_unit,
       applied_rows = 1 AND (our_amount IS NULL OR coalesce(is_in_our_unit AND applied_amount = our_amount, false))
           AS is_exact,
       released_rows > 0 AND applied_rows = 0 AND NOT is_held AS is_released,
       -- An effect belongs to the downstream of the tool that it calls, if one is bound to that.
       in_scope(if(list_contains(getvariable('bound_tools'), commits_with), commits_with, issued.tool))
           AS effect_in_scope,
       in_scope(issued.tool) AS hold_in_scope
FROM grouped
LEFT JOIN ticket_issues AS issued USING (ticket)
LEFT JOIN policy_tools
  ON policy_tools.generation = issued.policy_generation AND digest = issued.tool_digest
