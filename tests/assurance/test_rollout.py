"""Steps, halts, violations that report themselves, and cleaning up."""

import asyncio
import shlex
from datetime import UTC, datetime

import pytest

import rollout as example
from assurance import gate, rollout
from assurance.halting import halt
from assurance.stages import CHECKS
from ledger import Ledger, Refusal
from scenario import (
    Scenario,
    claim,
    cli,
    cli_json,
    command,
    compensate,
    decide,
    hold,
    plan,
    policy,
    promote,
    ready,
    record,
    report_break,
    resume,
    rows,
    stored_bytes,
    ticket,
    tool,
    violation,
    wait,
)
from speculation import Escaped, ReadTool, Workspace, speculate
from speculation.sandbox.layout import Layout
from speculation.tickets import BLOCKED_TRY

BOOKING = {"amount": 100, "unit": "EUR", "tool": "book", "arguments": None}
SHADOW = [
    tool("search", "PURE_READ", traffic=0),
    tool("seat", "BOUNDED_HOLD", traffic=0),
    tool("edit", traffic=0),
]


def gated(scene, name, ok=True, checks=CHECKS):
    checks = [{"name": check, "ok": ok, "measured": ""} for check in checks]
    position, digest = 10**9, name and f"#{name}"  # No claim to have read the future may count.
    scene.given(command("record_gate", checks=checks, ledger_position=position, tool_digest=digest))


def step(scene, name):
    gated(scene, name)
    return rollout.advance(scene.ledger, name).traffic


def refuses(scene, name, why):
    with pytest.raises(Refusal, match=why):
        rollout.advance(scene.ledger, name)


def test_reads_go_first_and_then_one_tool_at_a_time(scene):
    scene.given(policy(*SHADOW))
    gated(scene, "seat")
    refuses(scene, "seat", "search is in shadow")
    assert step(scene, "search") == 10
    assert cli_json(scene.home, "rollout", "advance", "seat")["traffic"] == 1
    gated(scene, "edit")
    refuses(scene, "edit", "seat is at 1%")
    assert [step(scene, "seat") for _ in range(3)] == [10, 50, 100]
    refuses(scene, "seat", "all the traffic")
    assert rollout.advance(scene.ledger, "edit").traffic == 1
    status = cli_json(scene.home, "rollout", "status")
    assert [(row["tool"], row["stage"], row["next"]) for row in status] == [
        ("edit", "1%", 10),
        ("search", "10%", 50),
        ("seat", "100%", None),
    ]


def test_each_step_needs_a_fresh_pass_for_that_digest(home):
    scene = Scenario(home, datetime.now(UTC) - wait(hours=25))
    with scene.ledger:
        scene.given(policy(*SHADOW))
        gated(scene, None)
        gated(scene, "seat")
        refuses(scene, "search", "no gate")
        gated(scene, "search")
        refuses(scene, "search", "over a day old")
        scene.given(wait(hours=25))
        for alarm in (violation("edit"), report_break("x")):
            gated(scene, "search")
            scene.given(alarm)
            refuses(scene, "search", "has come since")
        gated(scene, "search")
        gated(scene, "search", ok=False)
        refuses(scene, "search", "failed")
        gated(scene, "search", checks=CHECKS[1:])
        refuses(scene, "search", "failed")
        step(scene, "search")
        refuses(scene, "search", "no gate")
        refuses(scene, "edit", "FORBIDDEN")


def test_a_step_does_not_undo_a_policy_published_meanwhile(scene):
    assert scene.code({**policy(*SHADOW), "expected_generation": 2}) == "stale_plan"
    assert scene.given({**policy(*SHADOW), "expected_generation": 1})["generation"] == 2


@pytest.mark.parametrize("which", ["seat", "--all"])
def test_a_halt_needs_no_broker_and_leaves_a_list(
    scene, world, which, refusing_address, monkeypatch
):
    monkeypatch.setenv("SPECLEDGER_KAFKA_SERVERS", refusing_address)
    monkeypatch.setenv("SPECLEDGER_KAFKA_TOPIC", "books")
    for run in ("unsent", "sent", "late"):
        own = {"run": run}
        scene.given(plan(**own), ready(hold(run, **own)), decide(f"d-{run}", **own))
        scene.given(promote(run, id=f"p-{run}", decision=f"d-{run}", **own))
    scene.given(
        claim("p-sent/sent", 1), claim("p-late/late"), hold("-live's"), ticket("t", step="2")
    )
    world.place("unsent", "sent", "late", "-live's")
    scene.clock.now = datetime.now(UTC)

    halted = cli_json(scene.home, "rollout", "halt", which)["halted"]
    assert len(halted) == (1 if which == "seat" else 5)
    assert scene.rows("SELECT DISTINCT generation FROM violations") == [(2,)]
    assert scene.code(ticket("next")) == (None if which == "seat" else "forbidden_tool")
    assert scene.code(hold("more")) == "forbidden_tool"
    scene.given(record("p-late/late", "applied"))
    listed = cli_json(scene.home, "rollout", "cleanup")
    assert [(row["action"], row["id"]) for row in listed] == [
        ("compensate", "p-late/late"),
        ("release", "-live's"),
        ("resume", "p-sent/sent"),
        ("resume or cancel", "p-unsent/unsent"),
    ]
    for row in listed:
        words = shlex.split(row["command"], comments=True)[1:]
        if row["action"] == "resume or cancel":
            words[1] = "cancel"
        cli(scene.home, words[0], *["--yes"] * (words[0] == "compensate"), *words[1:])
    left = cli_json(scene.home, "rollout", "cleanup")
    assert [row["action"] for row in left] == ["deliver", "release"]
    world.handle("/apply", {"id": "p-late/late", "hold": "late", **BOOKING})
    cli(scene.home, "worker", "--once")
    assert cli_json(scene.home, "rollout", "cleanup") == []


def test_the_list_spares_what_was_resumed_and_keeps_a_refused_undo(scene):
    def left():
        return [row["command"] for row in cli_json(scene.home, "rollout", "cleanup")]

    def refuse(undo):
        return [claim(f"p/h/undo/{undo}"), record(f"p/h/undo/{undo}", "failed", attempt=1)]

    scene.given(ready(hold("h")), decide(), promote("h", id="p"), violation("seat"))
    scene.given(resume("p/h"), record("p/h", "applied"), violation("seat"))
    scene.given(compensate("p/h"), record("p/h/undo/1", "failed"))  # Cancelled.
    assert left() == []

    scene.given(compensate("p/h", amount=60), compensate("p/h", amount=40), refuse(2))
    scene.given(record("p/h/undo/3", "applied"), compensate("p/h"), refuse(4))
    assert left() == ["specledger compensate --reason REASON --amount 60 -- p/h"]

    scene.given(compensate("p/h"))
    cli(scene.home, "effects", "confirm", "p/h/undo/5", "--ref", "refunded by hand")
    assert left() == []
    assert scene.rows("SELECT net FROM net_effects") == [(0,)]


def owed(scene):
    rows = cli_json(scene.home, "rollout", "cleanup")
    return [(row["action"], row["amount"]) for row in rows]


@pytest.mark.parametrize("refused_first", [False, True])
def test_an_earlier_undo_is_listed_if_it_is_refused_after_the_violation(scene, refused_first):
    scene.given(ready(hold("h")), decide(), promote("h", id="p"), record("p/h", "applied"))
    scene.given(compensate("p/h"), claim("p/h/undo/1"))
    steps = [violation("seat"), record("p/h/undo/1", "failed", attempt=1)]
    scene.given(*(reversed(steps) if refused_first else steps))

    assert owed(scene) == ([] if refused_first else [("compensate again", 100)])


def test_what_was_applied_while_withheld_is_listed_until_all_of_it_is_undone(scene):
    scene.given(ready(hold("h")), decide(), promote("h", id="p"), violation("seat"))
    scene.given(record("p/h", "applied", amount=60))
    assert owed(scene) == [("compensate", 60)]

    scene.given(compensate("p/h", amount=1), record("p/h/undo/1", "applied"))
    assert owed(scene) == [("compensate", 59)]

    scene.given(compensate("p/h", amount=9), claim("p/h/undo/2"))
    assert owed(scene) == [("compensate", 50), ("deliver", 9)]

    scene.given(record("p/h/undo/2", "failed", attempt=1))
    assert owed(scene) == [("compensate again", 59)]

    scene.given(compensate("p/h"), record("p/h/undo/3", "applied"))
    assert owed(scene) == []


def test_an_amount_in_doubt_is_left_to_the_operator(scene):
    scene.given(ready(hold("h")), decide(), promote("h", id="p"), violation("seat"))
    scene.given(record("p/h", "applied"), report_break("p/h", "amount_mismatch", ticket="h"))
    assert owed(scene) == [("compensate what was taken", None)]

    scene.given(compensate("p/h", amount=60), record("p/h/undo/1", "applied"))
    assert owed(scene) == []


def test_a_leak_is_listed_once_and_until_all_of_it_is_given_back(scene):
    def give_back(amount):
        queued = scene.ledger.compensate_break("bank/unpromoted_effect/h", "x", amount=amount)
        scene.given(record(queued.effect, "applied"))

    leak = {"ticket": "h", "excess": 100, "unit": "EUR"}
    scene.given(hold("h"), violation("seat"))
    scene.given(report_break("h", **leak), report_break("h", source="card", **leak))
    assert owed(scene) == [("compensate break", 100)]

    give_back(1)
    assert owed(scene) == [("compensate break", 99)]

    give_back(99)
    assert owed(scene) == [("confirm", 100)]


def test_a_leak_in_another_unit_is_refunded_by_hand(scene):
    scene.given(hold("h"), violation("seat"), report_break("h", ticket="h"))
    [row] = cli_json(scene.home, "rollout", "cleanup")
    assert row["action"] == "refund by hand"

    cli(scene.home, *shlex.split(row["command"].replace("DATE", "2999-01-01"), comments=True)[1:])
    assert "refund by hand" not in dict(owed(scene))


@pytest.mark.parametrize("what", ["holds", "effects"])
def test_a_list_goes_by_either_name_of_a_tool_and_warns_of_a_typo(scene, what):
    scene.given(ready(hold("h")), decide(), promote("h"))

    counts = [len(cli_json(scene.home, what, "list", "--tool", n)) for n in ("seat", "book", "pay")]

    assert counts == [1, 1, 0]
    assert "there is no tool saet" in cli(scene.home, what, "list", "--tool", "saet").stderr


def test_a_halt_must_say_what(scene):
    assert "or --all" in cli(scene.home, "rollout", "halt", status=2).stderr
    assert "no tool saet" in cli(scene.home, "rollout", "halt", "saet", status=1).stderr


@pytest.mark.anyio
async def test_running_branches_stop(home):
    started, cancelled = asyncio.Event(), asyncio.Event()

    async def for_ever():
        started.set()
        try:
            await asyncio.Event().wait()
        finally:
            cancelled.set()

    slow = ReadTool("slow", for_ever)
    with Ledger.open(home) as ledger, Ledger.open(home) as operator:
        ledger.publish_policy([slow.policy({"test": "ours"})])
        async with speculate(ledger, run="trip", principal="user") as spec:
            branch = spec.branch("a", lambda branch: branch.call(slow))
            await started.wait()
            halt(operator, "slow", "a drill")
            await asyncio.wait_for(cancelled.wait(), 30)
            with pytest.raises(Refusal, match="discarded while branch a ran"):
                await spec.promote(branch)


@pytest.mark.anyio
@pytest.mark.parametrize("is_leaky", [False, True])
async def test_only_what_gets_out_of_the_sandbox_shuts_its_tool(
    home, workspace, tmp_path, bubblewrap, monkeypatch, is_leaky
):
    files, mounts = Workspace(workspace), Layout._mounts
    (decoy := tmp_path / "decoy").mkdir()
    if is_leaky:
        hole = {decoy: ["--bind", str(decoy)]}
        monkeypatch.setattr(Layout, "_mounts", lambda layout: mounts(layout) | hole)

    async def option(branch):
        await branch.sandbox(files).run(["sh", "-c", "echo > ../decoy/secret-name"])

    with Ledger.open(home) as ledger:
        ledger.publish_policy([files.policy({"test": "ours"})])
        async with speculate(ledger, run="trip", principal="user") as spec:
            with pytest.raises(Escaped):
                await spec.branch("a", option)
    assert (decoy / "secret-name").exists() == is_leaky
    assert rows(home, "SELECT tool, kind FROM violations") == [("workspace@1", "egress")] * is_leaky
    [(reason,)] = rows(home, "SELECT reason FROM log.ticket_dropped")
    assert (reason == f"{BLOCKED_TRY}: write") != is_leaky
    assert not any(b"secret-name" in data for data in stored_bytes(home))


def test_the_example_goes_from_shadow_to_a_clean_up(tmp_path, bubblewrap, monkeypatch, capsys):
    monkeypatch.setattr(gate, "INTERLEAVINGS_MIN", 10)
    example.main(tmp_path)
    printed = capsys.readouterr().out
    for words in (
        "estimate, at best, from 60",
        "seat is at 1%",
        "halted",
        "compensate break",
        "No viol",
    ):
        assert words in printed
    assert rows(tmp_path, "SELECT kind FROM violations") == [("unpromoted_effect",)]
    assert rows(tmp_path, "SELECT state FROM breaks") == [("closed",)]
