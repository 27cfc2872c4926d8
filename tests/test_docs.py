"""The docs' examples run, and nothing that users meet is left out of them."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import typer.main

from ledger import Code
from ledger.cli.main import app
from ledger.home import Home
from ledger.log import catalog
from ledger.model.commands import OPS
from ledger.settings import Settings, load_settings
from projections.audit import check_names
from projections.database import VIEWS
from projections.questions.reports import questions
from scenario import ROOT, SPECLEDGER

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def examples(language):
    return [
        pytest.param(block, id=page.name)
        for page in PAGES
        for block in re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.S)
    ]


def leaves(command, path=()):
    if not hasattr(command, "commands"):
        return [(" ".join(path), command)]
    return [leaf for name, sub in command.commands.items() for leaf in leaves(sub, (*path, name))]


@pytest.fixture
def checkout(tmp_path):
    for folder in ("examples", "schemas"):
        shutil.copytree(ROOT / folder, tmp_path / folder)
    return tmp_path


@pytest.mark.parametrize("code", examples("python"))
def test_a_python_example_runs(checkout, code):
    subprocess.run([sys.executable, "-c", code], cwd=checkout, check=True)


@pytest.mark.parametrize("transcript", examples("console"))
def test_a_console_example_prints_what_it_shows(checkout, transcript):
    path = f"{Path(SPECLEDGER).parent}{os.pathsep}{os.environ['PATH']}"
    for step in re.split(r"^\$ ", transcript, flags=re.M)[1:]:
        command, *shown = step.splitlines()
        printed = subprocess.check_output(
            command, shell=True, cwd=checkout, env={**os.environ, "PATH": path}, text=True
        )
        assert [line for line in shown if f"\n{line}" not in f"\n{printed}"] == [], printed


@pytest.mark.parametrize(
    ("page", "names"),
    [
        ("commands.md", [*OPS, *Code, *(f for op in OPS.values() for f in op.__struct_fields__)]),
        ("audit.md", check_names()),
        ("reports.md", [*VIEWS, *questions()]),
        ("format.md", catalog.names()),
        ("cli.md", [name for name, _ in leaves(typer.main.get_command(app))]),
    ],
)
def test_every_name_is_documented(page, names):
    text = (ROOT / "docs" / page).read_text()
    assert [name for name in names if not re.search(rf"`{name}\b", text)] == []


def test_every_help_text_has_an_example():
    for name, command in leaves(typer.main.get_command(app)):
        assert re.search(rf"Example: .*specledger .*{name}", command.help), name


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\(([^)#:]*)#?([^):]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.M)
            assert anchor in [h.strip("`").lower().replace(" ", "-") for h in headings]


@pytest.mark.parametrize("settings", examples("toml"))
def test_a_settings_example_is_accepted(tmp_path, settings):
    (tmp_path / "specledger.toml").write_text(settings)
    loaded = load_settings(Home(tmp_path))
    assert loaded != Settings()
