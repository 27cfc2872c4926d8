"""Slim containers have no time zone database."""

import os

from scenario import cli


def test_the_demo_needs_no_zones_from_the_system(tmp_path):
    done = cli(tmp_path / "home", "demo", env=os.environ | {"PYTHONTZPATH": ""})
    assert "The audit passed" in done.stdout
