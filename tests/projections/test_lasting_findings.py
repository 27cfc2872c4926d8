"""A restore, and a reset that reopens an exported period, are findings until they are settled."""

from datetime import UTC, datetime

import pytest

from scenario import TERMS, Scenario, audit_of, cli, command, policy, tool, wait

NOON = datetime(2026, 3, 30, 12, tzinfo=UTC)
TOOLS = {"bank": ["seat"], "psp": ["card"], "mail": ["send"]}


@pytest.fixture
def scene(home):
    made = Scenario(home, NOON)
    yield made
    made.ledger.close()


def reconciled(scene, source, **terms):
    usual = {
        **{"statement_digest": "d", "rows": 1, "ledger_position": 2**40, "complete": True},
        **{"taken_at": scene.clock.now, "zone": "UTC", "grace_seconds": 0, "open_breaks": 0},
    }
    run = command(
        "record_reconciliation", source=source, **{"tools": TOOLS.get(source), **usual, **terms}
    )
    scene.given(run)
    return run["id"]


def messages(scene):
    return [finding.message for finding in audit_of(scene.home).findings]


@pytest.fixture
def restored(scene):
    scene.given(policy(*(tool(name, "BOUNDED_HOLD", hold=TERMS) for name in ("seat", "card"))))
    reconciled(scene, "mail", ledger_position=1)
    scene.given(
        wait(hours=2), command("record_restore", "restore", source="a backup"), wait(hours=1)
    )
    return scene


def test_every_source_must_be_reconciled_after_a_restore(restored):
    for source, left in (("bank", "source mail, tool card"), ("mail", "tool card")):
        reconciled(restored, source)
        assert messages(restored)[0].endswith(f"covers {left}")
    run = reconciled(restored, "psp")
    assert messages(restored) == []

    restored.given(command("void_reconciliation", source="psp", reconciliation=run, reason="wrong"))
    assert len(messages(restored)) == 1


@pytest.mark.parametrize(
    "weakness",
    [
        {"rows": 0},
        {"complete": False},
        {"open_breaks": 1},
        {"ledger_position": 1},
        {"since": NOON + wait(hours=1)},
        {"until": NOON + wait(hours=1)},
        {"lag_seconds": 0},  # A journal, none of whose files reaches the restore.
    ],
)
def test_a_run_that_does_not_cover_what_was_lost_settles_nothing(restored, weakness):
    reconciled(restored, "statement", **weakness)
    assert len(messages(restored)) == 1
    reconciled(restored, "statement")
    assert messages(restored) == []


def test_a_downstreams_own_list_needs_no_other_word_that_it_is_complete(restored):
    reconciled(restored, "statement", live=True, complete=False, rows=0)
    assert messages(restored) == []


def test_a_person_can_settle_a_restore_and_is_named(restored):
    cli(restored.home, "settle", "restore", "--reason", "nothing moved")

    assert messages(restored) == []
    assert "nothing moved" in cli(restored.home, "report", "manual-actions").stdout


@pytest.mark.parametrize("way", ["export", "settle"])
def test_a_reset_into_an_exported_period_is_a_finding(either_store, scene, tmp_path, way):
    def reset(id, days):
        scene.given(wait(days=days), command("expire"), wait(days=-days))
        scene.given(command("reset_clock", id, reason="it ran ahead"))

    reset("before-any-export", 5)
    scene.given(wait(days=5), command("expire"))
    cli(scene.home, "export", tmp_path / "first", "--period", "2026-03")
    reset("within-april", 5)
    assert messages(scene) == []

    scene.given(wait(days=-5), command("reset_clock", "back", reason="it ran ahead"))
    [finding] = audit_of(scene.home).findings
    assert (finding.kind, finding.ids) == ("reopened_period", ["back"])
    if way == "export":
        cli(scene.home, "export", tmp_path / "too-soon", "--period", "2026-03")
        assert len(messages(scene)) == 1
        scene.given(wait(days=5), command("expire"))
        cli(scene.home, "export", tmp_path / "second", "--period", "2026-03")
    else:
        cli(scene.home, "settle", "back", "--reason", "the first pack was withdrawn")
    assert messages(scene) == []


def test_a_damaged_note_of_an_export_does_not_hide_a_reset(scene, tmp_path):
    scene.given(wait(days=5), command("expire"))
    cli(scene.home, "export", tmp_path / "pack", "--period", "2026-03")
    scene.given(wait(days=-5), command("reset_clock", "back", reason="it ran ahead"))
    [note] = (scene.home / "statements").iterdir()
    note.write_bytes(note.read_bytes().replace(b"2026", b"2024"))

    [message] = messages(scene)
    assert f"its note {note.name} is damaged" in message
    cli(scene.home, "settle", "back", "--reason", "the pack was withdrawn")
    assert messages(scene) == []
