"""Commands that do one thing to many ids, and report on each."""

import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import typer

from ledger.errors import BadInput
lazy from ledger.model.ids import new_id
lazy from ledger.model.results import require_answers

from . import output
from .options import open_existing

Describe = Callable[[dict[str, Any]], str]


def gather_ids(given: Sequence[str] | None, file: str | None) -> list[str]:
    """From the arguments and from files, each once."""
    if not given and file is None:
        raise BadInput("name at least one id, or give --file")
    ids = [id for id in given or () if id != "-"]
    for name in dict.fromkeys([*(id for id in given or () if id == "-"), *filter(None, [file])]):
        ids += _read_ids(name)
    return list(dict.fromkeys(ids))


def apply_to_each(
    context: typer.Context,
    order: Mapping[str, object],
    field: str,
    ids: Sequence[str],
    json: bool,
    describe: Describe,
) -> None:
    with open_existing(context) as ledger:
        results = ledger.apply_many(
            {**order, "id": new_id(str(order["op"])), field: id} for id in ids
        )
    results = [{**result, field: id} for id, result in zip(ids, results, strict=True)]
    print_each(results, field, json, describe)
    exit_for(results)


def print_each(results: list[dict[str, Any]], field: str, json: bool, describe: Describe) -> None:
    for result in results:
        if json:
            output.print_json(result)
        else:
            outcome = describe(result) if result["ok"] else f"{result['code']}: {result['message']}"
            output.say(f"{result[field]}: {outcome}")


def exit_for(results: list[dict[str, Any]]) -> None:
    require_answers(results)
    if not all(result["ok"] for result in results):
        raise typer.Exit(1)


def read_text(name: str) -> str:
    """`-` is standard input."""
    try:
        with os.fdopen(0, "rb", closefd=False) if name == "-" else Path(name).open("rb") as file:
            return file.read().decode("utf-8-sig")
    except OSError as error:
        raise BadInput(f"cannot read {name}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise BadInput(f"{name} is not UTF-8: save it as that") from None


def _read_ids(name: str) -> list[str]:
    """One a line. Only a break's key can have a space, so a table is not mistaken for a list."""
    ids = [line.strip() for line in read_text(name).splitlines()]
    for number, id in enumerate(ids, 1):
        if (" " in id and id.count("/") < 2) or not id.isprintable():
            raise BadInput(f"{name}, line {number}: expected one id on each line, got {id[:60]!r}")
    return list(filter(None, ids))
