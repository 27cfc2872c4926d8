"""`specledger import`."""

import typer

from ..options import Json
from .apply import Check, File, apply_file


def import_history(
    context: typer.Context, file: File, check: Check = False, json: Json = False
) -> None:
    """Apply history: each line also has `at`, which serves as the clock.

    Example: specledger --home books import history.jsonl
    """
    apply_file(context, file, check, json, imported=True)
