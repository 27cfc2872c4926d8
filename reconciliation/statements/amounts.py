"""The SQL that reads a row's unit and amount, as its mapping says that they are written."""

import re
from collections import defaultdict

from projections.database import literal
from reconciliation.statements.currencies import currency_digits
from reconciliation.statements.mapping import StatementMapping


def amount_pattern(mapping: StatementMapping) -> str:
    whole, fraction = r"\d*", "()"
    if mapping.decimal is not None:
        other_mark = "," if mapping.decimal == "." else "."
        whole += rf"|[1-9]\d{{0,2}}(?:[{other_mark}'\x{{2019}}\pZ]\d{{3}})+"
        fraction = rf"(?:{re.escape(mapping.decimal)}(\d+))?"
    currency = r"\pZ*\x01?\pZ*"  # The SQL puts that character for the row's own.
    return (
        rf"^{currency}([-+\x{{2212}}(]?){currency}({whole}){fraction}{currency}([-)]?){currency}$"
    )


def amount_steps(
    mapping: StatementMapping, cells: list[str], unit_cell: str, name: str = ""
) -> list[dict[str, str]]:
    """To `unit`, `written` (the amount), `amount_cell` and `is_unread`, each after `name`.

    `is_second` says that the amount is in the second of two columns.
    """
    unit, digits = f"{name}unit", f"{name}digits"
    if mapping.unit is not None:
        unit_cell = f"coalesce({unit_cell}, {literal(mapping.unit)})"
    if len(cells) > 1:
        cells = [f"unless_dash({cell})" for cell in cells]
    texts = {f"{name}text{n}": cell for n, cell in enumerate(cells or ["NULL::VARCHAR"])}
    values = {f"{text}_value": _number(mapping, text, unit, digits) for text in texts}
    unread = [f"({text} IS NOT NULL AND {text}_value IS NULL)" for text in texts]
    real = [f"nullif({value}, 0)" for value in values]
    if len(real) > 1:
        unread.append(" + ".join(f"({each} IS NOT NULL)::INTEGER" for each in real) + " > 1")
    return [
        {f"{name}unit_text": unit_cell, **texts},
        {unit: _unit(f"{name}unit_text")},
        {digits: _digits(mapping, unit)},
        values,
        {
            f"{name}written": f"coalesce({', '.join([*real[1:], *real[:1], *values])})"
            if len(real) > 1
            else next(iter(values)),
            f"{name}is_second": f"{real[1]} IS NOT NULL" if len(real) == 2 else "false",
            f"{name}is_unread": " OR ".join(unread),
            f"{name}amount_cell": f"nullif(concat_ws(' / ', {', '.join(texts)}), '')"
            if len(texts) > 1
            else next(iter(texts)),
        },
    ]


def _unit(text: str) -> str:
    return (
        f"CASE WHEN upper({text}) = {text} THEN {text} "
        f"WHEN list_contains({list(currency_digits())}, upper({text})) THEN upper({text}) "
        f"ELSE {text} END"
    )


def _digits(mapping: StatementMapping, unit: str) -> str:
    stated = {code.upper(): digits for code, digits in mapping.scales.items()}
    exceptions = defaultdict(list)
    for code, digits in ((currency_digits() if mapping.scale else {}) | stated).items():
        if digits not in (None, mapping.scale):
            exceptions[digits].append(literal(code))
    cases = " ".join(
        f"WHEN list_contains([{', '.join(codes)}], upper({unit})) THEN {digits}"
        for digits, codes in exceptions.items()
    )
    return f"CASE {cases} ELSE {mapping.scale} END" if cases else str(mapping.scale)


def _number(mapping: StatementMapping, text: str, unit: str, digits: str) -> str:
    cases = [f"WHEN {digits} = 0 AND is_plain_whole({text}) THEN {text}::BIGINT"]
    if mapping.scale or mapping.scales:
        mark = mapping.decimal
        pointed = text if mark == "." else f"replace(replace({text}, '.', '?'), ',', '.')"
        cases.append(
            f"WHEN is_plain_decimal({pointed}, {digits}) THEN replace({text}, '{mark}', '')::BIGINT"
        )
    cases.append(
        f"WHEN {text} IS NOT NULL THEN minor_units(amount_parts({text}, {unit}), {digits})"
    )
    return f"CASE {' '.join(cases)} END"
