"""`specledger learn`."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from ledger.errors import BadInput
lazy from speculation.learning import lessons, transcripts

from .. import output
from ..options import Json, open_existing


def learn(
    context: typer.Context,
    files: Annotated[
        list[str] | None,
        typer.Argument(metavar="[FILE]...", help="Transcripts, as JSON or JSON Lines, or -."),
    ] = None,
    forget: Annotated[
        bool, typer.Option("--forget", help="First delete all that has been learned.")
    ] = False,
    json: Json = False,
) -> None:
    """Learn what to guess from recorded conversations, and print what has been learned.

    Example: specledger learn transcripts.jsonl
    """
    with open_existing(context) as ledger:
        read = [each for file in files or () for each in _conversations_in(file)]
        if forget:
            ledger.habits.forget()
        lessons.learn(ledger, read)
        rules = lessons.lessons(ledger)
    calls = sum(isinstance(each, transcripts.Asked) for one in read for each in one)
    if json:
        output.print_json({"conversations": len(read), "calls": calls, "rules": rules})
        return
    if read:
        output.say(
            f"Read {output.count(calls, 'call')} in {output.count(len(read), 'conversation')}."
        )
    # Rules with the very same record are one rule, put in two ways.
    records = {(r.tool, r.explained, r.tried, r.right): r for r in reversed(rules) if r.tried}
    likely = list(reversed(records.values()))
    if not likely:
        output.say("No rule has been right often enough to be guessed from.")
        return
    output.print_table(
        ("tool", "tried", "right", "arguments"),
        ((rule.tool, rule.tried, rule.right, _sources(rule.arguments)) for rule in likely),
    )
    output.say("A tool is guessed only once the policy allows it as a read.")


def _conversations_in(file: str) -> list[list[transcripts.Happening]]:
    try:
        content = sys.stdin.buffer.read() if file == "-" else Path(file).read_bytes()
    except OSError as error:
        raise BadInput(f"cannot read {file}: {error.strerror}") from None
    return transcripts.conversations_in(content, "standard input" if file == "-" else file)


def _sources(arguments: dict[str, str]) -> str:
    return "; ".join(f"{name}: {source}" for name, source in arguments.items()) or "(none)"
