"""Finding a mistyped job now, and not when its time comes."""

from typing import Any

import typer

lazy from ledger.settings import load_settings

from . import output
from .options import home_of


def warn_of_bad_jobs(context: typer.Context) -> None:
    for name, job in load_settings(home_of(context)).jobs.items():
        try:
            _parse(context.find_root(), job.run)
        except typer.TyperException as error:
            fault: Any = error
            problem = fault.format_message().partition("\n")[0]
            output.warn(f"specledger: job {name} cannot run: {problem}")


def _parse(root: Any, words: list[str]) -> None:
    command = root.command
    while words and hasattr(command, "commands") and not words[0].startswith("-"):
        name, *words = words
        if (command := command.get_command(root, name)) is None:
            raise typer.BadParameter(f'no command is named {name!r}. Write `run` like ["audit"].')
    if command is not root.command and {"-h", "--help"}.isdisjoint(words):
        command.make_context(command.name, list(words), parent=root)
