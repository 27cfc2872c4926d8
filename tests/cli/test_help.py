import re

import pytest
import typer.main
from typer.testing import CliRunner

from ledger.cli.main import app

ROOT = typer.main.get_command(app)
GROUPS = {name: group for name, group in ROOT.commands.items() if hasattr(group, "commands")}


def help_of(*words):
    return CliRunner().invoke(app, [*words, "--help"]).output


@pytest.mark.parametrize("name", [None, *GROUPS])
def test_help_lists_each_command_once_and_cuts_no_line(name):
    text = help_of(name) if name else help_of()

    listed = re.findall(r"^  ([a-z]+)  +[A-Z]", text, re.M)
    assert sorted(listed) == sorted(GROUPS.get(name, ROOT).commands)
    assert "..." not in text


def test_help_groups_the_commands_by_job():
    assert re.search(r"^Reconcile:\n  reconcile .*\n  breaks .*\n  compensate ", help_of(), re.M)
