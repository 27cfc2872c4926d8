"""`holds release` and `holds confirm`, with a downstream."""

import json

import pytest

from scenario import (
    cli,
    confirm,
    decide,
    hold,
    plan,
    policy,
    promote,
    ready,
    record,
    status_of,
    stored_bytes,
    tool,
    violation,
)

RELEASE = ["holds", "release", "--reason", "a drill"]


def release(home, *arguments, **options):
    done = cli(home, *RELEASE, "--json", *arguments, **options)
    return [json.loads(line) for line in done.stdout.splitlines()]


def test_it_delivers_at_once_and_is_safe_to_run_again(scene, world, tmp_path):
    world.place("a", "b", "c")
    scene.given([hold(id, branch=id) for id in "abc"])
    file = tmp_path / "receipts.txt"
    file.write_bytes(b"\xef\xbb\xbf b \r\n\r\na\r\n")

    for _ in range(2):
        results = release(scene.home, "a", "-", "--file", file, input="c\n")
        assert [(r["hold"], r["state"], r["downstream"]) for r in results] == [
            (id, "released", "clear") for id in "acb"
        ]
    assert world.paths() == ["/release"] * 3
    assert set(world.states().values()) == {"released"}


def test_it_exits_3_while_a_release_is_unconfirmed(scene, world):
    world.bind(scene.home, timeout_ms=300)
    scene.given([hold(f"h{n}", branch=str(n), amount=1) for n in range(500)])
    world.options.fail = 1

    results = release(scene.home, "--run", "trip", status=3)

    assert len(results) == 500 and all("503" in result["error"] for result in results)
    assert len(status_of(scene.home).stuck) == 500
    assert sum("seems to be down" in result["error"] for result in results) > 400
    world.options.fail = 0
    assert "500 holds: 500 confirmed" in cli(scene.home, *RELEASE, "--run", "trip").stdout
    assert release(scene.home, "--run", "trip") == status_of(scene.home).stuck == []


def test_a_hold_that_was_consumed_there_is_not_confirmed(scene, world):
    scene.given(hold("h"))
    world.intercept = lambda *_: (200, {"id": "h", "state": "applied"})
    [result] = release(scene.home, "h", status=3)
    assert (result["downstream"], "applied" in result["error"]) == ("asked", True)


@pytest.mark.parametrize(
    ("filters", "chosen"),
    [
        (["--run", "trip"], ["failed", "rival"]),
        (["--tool", "room"], ["bystander", "later"]),
        (["--run", "other", "--tool", "room"], ["bystander", "later"]),
        (["--violation", "v"], ["failed", "rival", "bystander"]),
        (["--run", "trip", "--again"], ["failed", "rival", "gone"]),
    ],
)
def test_a_dry_run_shows_what_the_filters_choose(scene, world, filters, chosen):
    room = {"run": "other", "tool_digest": "#room"}
    scene.given(
        policy(tool("seat", "BOUNDED_HOLD"), tool("room", "BOUNDED_HOLD")),
        ready(hold("won")),
        ready(hold("failed", step="2")),
        hold("rival", branch="b"),
        hold("gone", branch="c"),
        confirm("gone"),
        decide(),
        promote("won", "failed", id="p"),
        record("p/failed", "failed"),
        plan(run="other"),
        hold("bystander", **room),
        violation("seat", "v"),
        hold("later", **room),
    )
    before = stored_bytes(scene.home)

    results = release(scene.home, "--dry-run", *filters)

    assert [result["hold"] for result in results] == chosen
    assert all((r["delivers_to"] is None) == (r["hold"] in ("bystander", "later")) for r in results)
    assert (stored_bytes(scene.home), world.calls) == (before, [])


@pytest.mark.parametrize(
    ("arguments", "status", "complaint"),
    [
        ([], 2, "give either"),
        (["h", "--run", "trip"], 2, "give either"),
        (["-"], 2, "line 2"),
        (["--run", "tirp"], 1, "no run tirp"),
        (["--tool", "saet"], 1, "no tool saet"),
        (["--violation", "v"], 1, "no violation v"),
    ],
)
def test_a_slip_releases_nothing(scene, arguments, status, complaint):
    scene.given(hold("h"))
    done = cli(scene.home, *RELEASE, *arguments, status=status, input="h\nh 100 EUR\n")
    assert complaint in done.stderr
    assert status_of(scene.home).unverified == 0


def test_a_release_by_hand(scene):
    scene.given(hold("h"))
    assert "release confirmed" in cli(scene.home, "holds", "confirm", "h", "--ref", "call 7").stdout
    assert scene.rows("SELECT ref FROM log.release_receipt") == [("call 7",)]
