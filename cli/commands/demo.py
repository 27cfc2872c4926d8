"""`specledger demo`."""

import shlex
import shutil
import sys
import tempfile
from pathlib import Path

import typer

from .. import output
from ..options import home_of
from .audit import audit
lazy from ..demo_story import tell_story


def demo(context: typer.Context) -> None:
    """Run a small story through a real ledger, in --home or a new temporary folder.

    Example: specledger demo
    """
    context.obj = context.obj or Path(tempfile.mkdtemp(prefix="specledger-demo-"))
    home = home_of(context)
    for number, line in enumerate(tell_story(home), 1):
        output.say(f"{number}. {line}")
    output.say()
    audit(context)

    program = "specledger" if shutil.which("specledger") else sys.argv[0]
    start = shlex.join([program, "--home", str(home.path)])
    output.say()
    output.say("Try next:")
    output.say(f"  {start} show seat-morning")
    output.say(f'  {start} query "SELECT position, type, command FROM events"')
