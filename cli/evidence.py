"""What the commands for keys, checkpoints, proofs and packs share."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from ledger.stores import server_of
lazy from ledger.remote.client import Client
lazy from projections.evidence.checkpoints import Lodged

from . import output
from .options import (
    home_of,
)

Checkpoints = Annotated[
    list[Path] | None,
    typer.Option(
        "--checkpoint", metavar="FILE", help="A checkpoint lodged earlier. It can be repeated."
    ),
]


def say_if_open(is_closed: bool) -> None:
    if not is_closed:
        output.say("The log had not gone past the period, so more may yet fall within it.")


def signed_by_server(context: typer.Context) -> Lodged | None:
    if (url := server_of(home_of(context))) is None:
        return None
    return Lodged(url, Client(url).get("/v1/checkpoint", dict[str, str])["checkpoint"])


def read_lodged(files: list[Path] | None) -> list[Lodged]:
    return [Lodged.read(file) for file in files or ()]


def print_evidence(name: str, text: str, json: bool) -> None:
    if json:
        output.print_json({name: text.rstrip("\n") if name == "key" else text})
    else:
        sys.stdout.buffer.write(text.encode())  # It is signed as UTF-8, whatever the locale.
