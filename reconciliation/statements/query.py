"""The query that turns a table of text into a statement's rows.

It is built from the mapping, so that a setting which is not used costs nothing.
"""

import re
from collections import defaultdict

from projections.database import literal
from reconciliation.statements.amounts import amount_steps
from reconciliation.statements.cells import DATE_MARK
from reconciliation.statements.currencies import currency_digits
from reconciliation.statements.headers import Columns, find_columns, plain_name
from reconciliation.statements.mapping import StatementMapping, words_of
from reconciliation.statements.tables import Table
from reconciliation.statements.times import time_steps

STATES = ("held", "applied", "released", "failed")
MONEY_IN = ("charge", "refund_failed", "chargeback_won")
MONEY_OUT = ("refund", "capture_reversal", "chargeback")
KEPT = (
    *("held", "released", "failed", "charge", "refund", "refund_failed"),
    *("capture_reversal", "chargeback", "chargeback_won"),
)
COUNTED = ("fee", "payout", "other")
ID_BYTES_MAX = 1_000

_NO_TEXT = "NULL::VARCHAR"
_READ_AS = (*KEPT, *COUNTED, "ignored", "blank")

# Columns by name, which may use those of the steps before.
_Steps = list[dict[str, str]]


def rows_query(table: Table, mapping: StatementMapping) -> str:
    """Every row, with what it is `read_as`, and a `problem` if it cannot be read for certain."""
    columns = find_columns(table.header, mapping)
    steps = [
        *_name_steps(columns, mapping),
        *_word_steps(columns, mapping),
        *_money_steps(columns, mapping),
        *_time_steps(columns, mapping, table),
        *_kind_steps(columns, mapping, table),
    ]
    layers = [f"step0 AS ({table.query})"]
    for number, step in enumerate(steps):
        added = ", ".join(f"{value} AS {name}" for name, value in step.items())
        layers.append(f"step{number + 1} AS (SELECT *, {added} FROM step{number})")
    return (
        f"WITH {', '.join(layers)} "
        f"SELECT id, refs, try_cast(state AS ENUM{STATES}) AS state, "
        f'try_cast(read_as AS ENUM{KEPT}) AS kind, amount, unit, "at", '
        f"{_row_key(table, mapping)} AS row_key, row_id IS NOT NULL AS has_row_id, "
        f"read_as, line, row_id, {_problem(columns, mapping)} AS problem FROM step{len(steps)}"
    )


def _cells(columns: Columns, field: str) -> list[str]:
    return [_NO_TEXT if index is None else f"tidy(c{index})" for index in columns.fields[field]]


def _joined(columns: Columns, field: str) -> str:
    cells = _cells(columns, field) or [_NO_TEXT]
    return cells[0] if len(cells) == 1 else f"nullif(concat_ws(' ', {', '.join(cells)}), '')"


def _name_steps(columns: Columns, mapping: StatementMapping) -> _Steps:
    """To `id`, `refs` and `row_id`."""
    first = {"id_cell": _joined(columns, "id")}
    second = {"id": "id_cell", "refs": "NULL::VARCHAR[]", "row_id": _NO_TEXT}
    if mapping.id_pattern is not None:
        group = re.compile(mapping.id_pattern).groups
        found = f"regexp_extract_all({first['id_cell']}, {literal(mapping.id_pattern)}, {group})"
        first["ids"] = f"list_distinct(list_filter({found}, lambda id: id != ''))"
        second["id"] = "ids[1]"
    if refs := _cells(columns, "ref"):
        first |= {f"ref{n}": cell for n, cell in enumerate(refs)}
        second["ref_cells"] = f"[{', '.join(f'reference(ref{n})' for n in range(len(refs)))}]"
        del second["refs"]
    if parts := _cells(columns, "row_id"):
        # The later parts only tell apart the rows that share the first.
        rest = "".join(f" || chr(31) || coalesce({part}, '')" for part in parts[1:])
        second["row_id"] = parts[0] + rest
    return [first, second, *([{"refs": "distinct_in_order(ref_cells)"}] if refs else [])]


def _word_steps(columns: Columns, mapping: StatementMapping) -> _Steps:
    """To `state`, `named_kind`, `direction` and `is_filtered_out`."""
    cells = {f"{field}_cell": _joined(columns, field) for field in ("state", "kind", "direction")}
    cells |= {f"only{index}": f"tidy(c{index})" for index in columns.only}
    words = {f"{name}_word": f"lower(coalesce({name}, ''))" for name in cells}
    state = literal(mapping.state or "applied")
    if columns.present("state"):
        state = _meaning("state_cell_word", words_of(mapping.states), has_patterns=False)
    failed = [
        f"{_meaning(f'only{index}_word', {'read': wanted})} IS NULL"
        for index, wanted in columns.only.items()
    ]
    meanings = {
        "state": f"({state})::ENUM{(*STATES, 'ignored')}",
        "named_kind": f"({_meaning('kind_cell_word', words_of(mapping.kinds))})::ENUM{_READ_AS}",
        "direction": _meaning("direction_cell_word", words_of(mapping.directions)),
        "is_filtered_out": " OR ".join(failed) or "false",
    }
    return [cells, words, meanings]


def _meaning(word: str, table: dict[str, list[str]], *, has_patterns: bool = True) -> str:
    """Exact words win, and then the pattern that says the most. No pattern fits a blank."""
    cases = []
    for meaning, words in table.items():
        for each in words:
            if has_patterns and "*" in each:
                like = literal(re.sub(r"[%_\\]", r"\\\g<0>", each).replace("*", "%"))
                test = f"{word} != '' AND {word} LIKE {like} ESCAPE '\\'"
                cases.append(((1, -len(each.replace("*", ""))), test, meaning))
            else:
                cases.append(((0, 0), f"{word} = {literal(each)}", meaning))
    cases.sort(key=lambda case: case[0])
    whens = " ".join(f"WHEN {test} THEN '{meaning}'" for _, test, meaning in cases)
    return f"CASE {whens} END" if whens else _NO_TEXT


def _money_steps(columns: Columns, mapping: StatementMapping) -> _Steps:
    """To `unit`, and to `signed`, the amount with whatever sign the row itself gives it."""
    amounts, unit = _cells(columns, "amount"), _joined(columns, "unit")
    if columns.present("original_amount") and columns.present("original_unit") and amounts:
        paid, paid_in = _joined(columns, "original_amount"), _joined(columns, "original_unit")
        is_converted = f"{paid} IS NOT NULL AND upper({paid_in}) != upper({unit})"
        # It takes the place of whichever amount the row has.
        amounts = [f"if({is_converted} AND {a} IS NOT NULL, {paid}, {a})" for a in amounts]
        unit = f"if({is_converted}, {paid_in}, {unit})"
    names = ["unit", "written", "is_second", "is_unread", "amount_cell"]
    if columns.present("other_amount"):
        other_unit = f"coalesce({_joined(columns, 'other_unit')}, {unit})"
        uses_other = f"named_kind IN {COUNTED} AND NOT own_is_unread AND ifnull(own_written, 0) = 0"
        steps = [
            *amount_steps(mapping, amounts, unit, "own_"),
            *amount_steps(mapping, _cells(columns, "other_amount"), other_unit, "other_"),
            {"uses_other": f"{uses_other} AND other_amount_cell IS NOT NULL"},
            {name: f"if(uses_other, other_{name}, own_{name})" for name in names},
        ]
    else:
        steps = amount_steps(mapping, amounts, unit)
    signed = "written"
    if columns.present("direction"):
        signed = "if(direction = 'debit', -abs(written), written)"
    if mapping.negate:
        signed = f"-{signed}"
    # A hold or a release moves no money, so its column gives it no sign.
    return [*steps, {"signed": f"if(is_second AND state = 'applied', -abs(written), {signed})"}]


def _time_steps(columns: Columns, mapping: StatementMapping, table: Table) -> _Steps:
    """To `at`."""
    cells = {"time_cell": _joined(columns, "time"), "zone_cell": _joined(columns, "zone")}
    if not (present := columns.present("time")):
        return [cells | {'"at"': "NULL::TIMESTAMPTZ"}]
    is_marked = f"starts_with(c{present[0]}, {literal(DATE_MARK)})"
    cells["is_date_cell"] = is_marked if table.has_date_cells else "false"
    has_zone = bool(columns.present("zone"))
    return [cells, *time_steps(mapping, is_in_utc=columns.is_in_utc, has_zone_column=has_zone)]


def _kind_steps(columns: Columns, mapping: StatementMapping, table: Table) -> _Steps:
    """To `read_as` and `amount`."""

    def kind(name: str) -> str:
        return f"'{name}'::ENUM{_READ_AS}"

    movement, amount = f"if(signed < 0, {kind('refund')}, {kind('charge')})", "signed"
    if columns.present("kind"):
        movement = "named_kind"
        states_signs = mapping.negate or columns.present("direction")
        if not states_signs and len(columns.fields["amount"]) != 2:
            amount = f"if(state = 'applied' AND named_kind IN {MONEY_OUT}, -abs(signed), signed)"
    whole_row = f"concat({', '.join(f'c{n}' for n in range(len(table.header)))})"
    said = "coalesce(state_cell, kind_cell, amount_cell, time_cell, id_cell)"
    is_skipped = "true" if mapping.skip_rows_without_id else f"{said} IS NULL"
    read_as = f"""CASE
        WHEN is_nameless AND {said} IS NULL
            THEN if(has_text({whole_row}), {kind("ignored")}, {kind("blank")})
        WHEN is_filtered_out OR state = 'ignored' THEN {kind("ignored")}
        WHEN is_nameless AND {is_skipped} AND NOT ifnull(named_kind IN {COUNTED}, false)
            THEN {kind("ignored")}
        WHEN state = 'held' THEN {kind("held")}
        WHEN state = 'released' THEN {kind("released")}
        WHEN state = 'failed' THEN {kind("failed")}
        WHEN state = 'applied' THEN {movement} END"""
    return [{"is_nameless": "id IS NULL AND refs IS NULL"}, {"read_as": read_as, "amount": amount}]


def _problem(columns: Columns, mapping: StatementMapping) -> str:
    is_kept = f"ifnull(read_as NOT IN {COUNTED}, true)"
    names = ["id", *(f"ref{n}" for n in range(len(columns.fields["ref"])))]
    names += ["row_id"] if columns.present("row_id") else []
    known_units = ", ".join(literal(code.upper()) for code in (*currency_digits(), *mapping.scales))
    # Whether it applies to this mapping, its test, its name, and the cell to show.
    checks: list[tuple[object, str, str, str]] = [
        (True, f"is_nameless AND {is_kept}", "id", "''"),
        (mapping.id_pattern, f"len(ids) > 1 AND {is_kept}", "ambiguous", "id_cell"),
        (True, f"strlen(id) > {ID_BYTES_MAX} OR strlen(unit) > 200", "length", "id"),
        (mapping.columns.ref, f"strlen(refs::VARCHAR) > {4 * ID_BYTES_MAX}", "length", "refs[1]"),
        *((True, f"is_rounded({name}) AND {is_kept}", "rounded", name) for name in names),
        (True, "state IS NULL", "state", "state_cell"),
        (columns.present("kind"), "read_as IS NULL", "kind", "kind_cell"),
        (
            mapping.currencies_only,
            f"NOT list_contains([{known_units}], ifnull(upper(unit), '')) AND {is_kept}",
            "unit",
            "unit",
        ),
        (True, "is_unread", "amount", "amount_cell"),
        (
            columns.present("kind") and columns.present("amount"),
            f"amount IS NULL AND read_as IN {MONEY_IN + MONEY_OUT}",
            "no_amount",
            "kind_cell",
        ),
        (
            columns.present("direction"),
            "(direction IS NULL AND written != 0) OR (direction = 'credit' AND written < 0)",
            "direction",
            "concat_ws(' ', amount_cell, direction_cell)",
        ),
        (
            columns.present("kind"),
            f"(read_as IN {MONEY_IN} AND amount < 0) OR (read_as IN {MONEY_OUT} AND amount > 0)",
            "sign",
            "concat_ws(' ', kind_cell, amount_cell)",
        ),
        (mapping.is_journal, f"time_cell IS NULL AND {is_kept}", "undated", "''"),
        (
            columns.present("time"),
            "time_cell IS NOT NULL AND "
            "ifnull(\"at\" NOT BETWEEN '1970-01-01 00:00:00Z' AND '9000-01-01 00:00:00Z', true)",
            "time",
            "concat_ws(' ', time_cell, zone_cell)",
        ),
    ]
    cases = " ".join(
        f"WHEN {test} THEN problem(line, '{name}', {cell})"
        for applies, test, name, cell in checks
        if applies
    )
    return f"CASE WHEN read_as IN ('ignored', 'blank') THEN NULL {cases} END"


def _row_key(table: Table, mapping: StatementMapping) -> str:
    if not mapping.is_journal:
        return f"hash({', '.join(f'c{n}' for n in range(len(table.header)))})"
    by_name = defaultdict(list)
    for index, name in enumerate(map(plain_name, table.header)):
        by_name[name].append(f"{literal(name)} || chr(31) || tidy(c{index})")
    pairs = (
        same[0]
        if len(same) == 1
        else f"list_aggregate(list_sort([{', '.join(same)}]), 'string_agg', chr(30))"
        for _, same in sorted(by_name.items())
    )
    content = f"concat_ws(chr(30), {', '.join(pairs)})"
    content = f"replace(replace({content}, chr(13) || chr(10), chr(10)), chr(13), chr(10))"
    return f"lasting_key(coalesce(chr(29) || row_id, {content}))"
