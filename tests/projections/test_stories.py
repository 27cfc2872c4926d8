"""`show` and `history`."""

import pytest

from ledger import Refusal
from ledger.log import catalog
from projections.cache.catching_up import project
from projections.cache.projector import no_progress
from projections.questions.story import story_of
from quarter import BREAK
from scenario import ROOT, cli, cli_json, hold, plan, release, rows, source, stored_bytes
from wanderer import wander


def told(home, id, as_of=None):
    return story_of(*source(home), id, as_of)


def whats(story):
    return [row["what"] for row in story.history]


def test_a_holds_story_runs_from_its_policy_to_its_undo(quarter):
    story = told(quarter, "seat")

    assert [(row["type"].removesuffix(".v1"), row["actor"]) for row in story.history] == [
        ("speculationPolicy", "importer"),
        ("planSet", "agent"),
        ("holdTicket", "agent"),
        ("ticketAdvanced", "agent"),
        ("ticketPrepared", "agent"),
        ("ticketAdvanced", "agent"),
        ("ticketAdvanced", "agent"),
        ("branchDecided", "sam"),
        ("promotionReceipt", "sam"),
        ("ticketPromoted", "sam"),
        ("holdPromoted", "sam"),
        ("effectQueued", "sam"),
        ("effectClaimed", "worker"),
        ("effectApplied", "worker"),
        ("undoQueued", "olga"),
        ("effectApplied", "olga"),
    ]
    assert [entry["evidence"] for entry in story.policy_tools] == [
        [{"kind": "contract", "ref": "a run"}]
    ]
    assert [(d["actor"], d["approval"]) for d in story.decisions] == [("sam", "case-7")]
    assert [(e["effect"], e["ref"]) for e in story.effects] == [
        ("won/seat", "booking-1"),
        ("won/seat/undo/1", None),
    ]


@pytest.mark.parametrize(
    ("id", "kind", "tickets", "said"),
    [
        ("fee", "ticket", ["fee"], "effect won/fee claimed"),
        ("rival", "hold", ["rival"], "promote refused: already_promoted"),
        ("trip", "run", ["seat", "fee", "rival"], "accepted until"),
        ("choice", "decision", ["seat", "fee"], "approved: case-7"),
        ("won", "promotion", ["seat", "fee", "rival"], "reference booking-1"),
        ("freed", "receipt", ["rival"], "hold rival released"),
        ("carried/expired", "receipt", ["carried"], "hold carried expired"),
        ("too-big", "refusal", [], "over_limit"),
        ("won/seat", "effect", ["seat"], "undo won/seat/undo/1 queued for 30 EUR"),
        ("won/seat/undo/1", "undo", ["seat"], "taking 80"),
        ("leak", "violation", ["second-hold", "third-hold"], "policy generation 3"),
        ("fixed-policy", "policy", [], "policy generation 3"),
        (BREAK, "break", ["rival"], "disputed"),
    ],
)
def test_any_id_has_a_story(quarter, id, kind, tickets, said):
    story = told(quarter, id)

    assert (story.kinds, [row["ticket"] for row in story.tickets]) == ([kind], tickets)
    assert any(said in what for what in whats(story)), whats(story)


def test_a_story_as_of_a_time_or_a_position(quarter):
    early = cli_json(quarter, "show", "seat", "--as-of", "2026-01-01T00:05:00Z")
    promotion = told(quarter, "won").promotions[0]["position"]

    assert [row["state"] for row in early["tickets"]] == ["PROMOTABLE"]
    assert told(quarter, "seat", promotion).position == promotion - 2  # Its schema comes first.
    with pytest.raises(Refusal, match="nothing in the log is named won as of"):
        told(quarter, "won", promotion)
    assert "the log ends at" in cli(quarter, "show", "seat", "--as-of", 10**6, status=2).stderr


def test_stories_agree_with_the_whole_log_across_segments(scene, monkeypatch):
    monkeypatch.setattr("ledger.stores.stored_log.PAGE_EVENTS", 7)
    monkeypatch.setattr("projections.cache.projector.SEGMENT_EVENTS", 20)
    monkeypatch.setattr("projections.cache.projector._SMALL_SEGMENT_EVENTS", 30)
    wander(scene, seed=2, rounds=15)
    project(*source(scene.home), "new", no_progress)

    for id, run, state in scene.rows("SELECT ticket, run, state FROM tickets")[::4]:
        story = told(scene.home, id)
        assert (id, state) in [(row["ticket"], row["state"]) for row in story.tickets]
        for name, column in ((id, "ticket"), (run, "run")):
            whole = scene.rows(f"SELECT position FROM history WHERE {column} = '{name}'")
            assert set(whole) <= {(row["position"],) for row in told(scene.home, name).history}


def test_names_with_one_checksum_are_told_apart(scene):
    one, other = "plumless", "buckeroo"
    scene.given(plan(run=one), hold(one, run=one))
    with pytest.raises(Refusal):
        told(scene.home, other)
    assert "no command" in cli(scene.home, "prove", other, status=1).stderr


def test_the_history_has_every_event_once_in_words(tmp_path):
    worded = set()
    for name in ("format-1-evidence", "format-1-calls", "format-1-traces"):
        (home := tmp_path / name).mkdir()
        fixture = ROOT / "tests/fixtures" / name / "ledger.sqlite"
        (home / "ledger.sqlite").write_bytes(fixture.read_bytes())

        listed = rows(home, "SELECT position, type, what FROM history ORDER BY position")

        assert [row[0] for row in listed] == list(range(1, len(stored_bytes(home)) + 1))
        worded |= {row[1] for row in listed if row[2]}
    assert worded == set(catalog.names())


@pytest.mark.parametrize(
    ("filters", "commands"),
    [
        ("--actor sam --type promotionReceipt --type command_refused", ["won", "too-late"]),
        ("--principal bob --type promotionReceipt.v1", ["second-won", "third-won"]),
        ("--tool pay --type ticketPromoted", ["won"]),
        (
            "--tool book --type violationReported --type commandRefused",
            ["too-late", "too-big", "leak"],
        ),
        ("--run old --period 2026-03 --type holdExpired", ["carried/expired"]),
        ("--type holdTicket --since 2026-02-01 --until 2026-04-01", ["second-hold", "third-hold"]),
        ("--run spring --as-of 2026-03-01T00:00:00Z", []),
    ],
)
def test_history_filters(quarter, filters, commands):
    assert [row["command"] for row in cli_json(quarter, "history", *filters.split())] == commands


def test_history_pages_and_names_a_typo(quarter):
    everything, paged, after = cli_json(quarter, "history", "--run", "trip"), [], 0
    while after is not None:
        done = cli(quarter, "history", "--run", "trip", "--limit", 15, "--after", after)
        *lines, last = done.stdout.splitlines()[2:]
        after = last.split()[-1] if last.startswith("There is more") else None
        paged += [int(line.split()[0]) for line in ([*lines, last] if after is None else lines)]

    assert paged == [row["position"] for row in everything] and len(paged) > 30
    for option in ("--run", "--principal", "--actor", "--tool"):
        assert "there is no" in cli(quarter, "history", option, "x'y", status=1).stderr
    assert "holdTicket.v1" in cli(quarter, "history", "--type", "hold", status=2).stderr


def test_users_text_cannot_drive_the_terminal(scene):
    hostile = "\x1b]0;x\x07[red]\u202e\nforged line"
    scene.given(plan(run=hostile), hold("h", run=hostile, resource=hostile))
    scene.given({**release("h"), "reason": hostile})
    for arguments in (["show", "h"], ["show", hostile], ["history"], ["report", "manual-actions"]):
        printed = cli(scene.home, *arguments).stdout
        assert r"\x1b]0;x\x07[red]\u202e\nforged line" in printed
        assert printed.replace("\n", "").isprintable()
