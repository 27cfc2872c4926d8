"""Delivery, against the example inventory service on loopback."""

import json
import signal
import subprocess
import threading
import time
from contextlib import contextmanager

import pytest

from ledger import Ledger
from ledger.cli.main import app
from ledger.downstream import short_id
from ledger.home import Home
from ledgerd.worker import Worker
from scenario import (
    SPECLEDGER,
    claim,
    cli,
    cli_json,
    compensate,
    decide,
    discard,
    hold,
    plan,
    policy,
    promote,
    ready,
    release,
    status_of,
    ticket,
    tool,
    violation,
)
from world import World, until, write_settings

EFFECTS = "SELECT effect, state FROM effects"
BOUND = {"base_versions": {"file": "v1"}}
OUTAGE = (503, {"error": "down \x1b[31mfor repairs"})


def booked(scene, world):
    """Effects p/h and then p/t."""
    world.place("h")
    scene.given(
        ready(hold("h", step="1"), intent={"tool": "wipe", "amount": 9999}),
        ready(ticket("t", step="2", **BOUND), intent={"line": 1}),
        decide(),
        promote("h", "t", id="p", **BOUND),
    )


def work(home, status=0):
    return cli_json(home, "worker", "--once", status=status)


@contextmanager
def following(home):
    arguments = [SPECLEDGER, "--home", home, "worker"]
    with subprocess.Popen(arguments, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        try:
            yield process
        finally:
            process.kill()


def test_it_expires_releases_and_runs_effects_in_order(scene, world):
    world.place("rival", "brief")
    scene.given(hold("rival", branch="b"), plan(run="other"), hold("brief", run="other", ttl_ms=1))
    booked(scene, world)

    summary = work(scene.home)

    assert [summary[term] for term in ("expired", "released", "applied")] == [1, 2, 2]
    assert [body for path, body in world.calls if path == "/apply"] == [
        {
            "id": "p/h",
            "tool": "book",
            "arguments": {"tool": "wipe", "amount": 9999},
            "hold": "h",
            "undoes": None,
            "amount": 100,
            "unit": "EUR",
            "base_versions": {},
        },
        {
            "id": "p/t",
            "tool": "edit",
            "arguments": {"line": 1},
            "hold": None,
            "undoes": None,
            "amount": None,
            "unit": None,
            **BOUND,
        },
    ]
    assert "held" not in world.states().values()
    assert scene.rows("SELECT state, downstream FROM holds") == [
        (state, "clear") for state in ("released", "expired", "promoted")
    ]
    assert work(scene.home)["applied"] == 0


def test_it_claims_before_it_sends(scene, world):
    booked(scene, world)
    states = []
    world.intercept = lambda path, body, handle: (
        states.append(dict(scene.rows(EFFECTS))[body["id"]]) or handle()
    )
    world.bind(scene.home, timeout_ms=20_000)
    work(scene.home)
    assert states == ["unknown", "unknown"]


@pytest.mark.parametrize("fault", ["lost answer", "timeout", "lost call"])
def test_after_a_doubt_it_asks_before_it_sends_again(scene, world, fault):
    def once(path, body, handle):
        world.intercept = lambda path, body, handle: handle()
        if fault != "lost call":
            handle()
        time.sleep(1.5 * (fault == "timeout"))
        return OUTAGE

    booked(scene, world)
    world.intercept = once
    work(scene.home)

    again = ["/apply"] * (fault == "lost call")
    assert world.paths() == ["/apply", "/look-up", *again, "/apply"]
    assert scene.rows("SELECT DISTINCT state FROM effects") == [("applied",)]


def test_after_a_crash_it_waits_for_the_lease_and_asks(scene, world):
    booked(scene, world)
    scene.clock.now = scene.clock.now.now(scene.clock.now.tzinfo)
    scene.given(claim("p/h", lease_ms=2_000))
    work(scene.home)

    assert world.paths()[0] == "/look-up"
    [(first, second)] = scene.rows(
        "SELECT min(lease_ends_at), max(at) FROM log.effect_claimed WHERE effect = 'p/h'"
    )
    assert first <= second


def test_a_kill_switch_during_the_look_up_stops_the_resend(scene, world):
    def intercept(path, body, handle):
        if path == "/apply":
            return OUTAGE
        scene.given(violation("seat"))
        return handle()

    booked(scene, world)
    world.intercept = intercept
    work(scene.home)

    assert world.paths() == ["/apply", "/look-up"]
    assert scene.rows(EFFECTS) == [("p/h", "withheld"), ("p/t", "pending")]


def test_a_kill_switch_after_the_claim_stops_the_send(scene, world, monkeypatch):
    booked(scene, world)
    claim_effect = Ledger.claim_effect

    def claim_and_then_shut(*arguments):
        return claim_effect(*arguments), scene.given(violation("seat"))

    monkeypatch.setattr(Ledger, "claim_effect", lambda *a: claim_and_then_shut(*a)[0])
    Worker(Home(scene.home), once=True).run(threading.Event())

    assert (world.calls, scene.rows(EFFECTS)[0]) == ([], ("p/h", "withheld"))


def test_releases_that_always_fail_do_not_starve_a_healthy_one(scene, world):
    world.bind(scene.home, timeout_ms=200)
    world.intercept = lambda path, body, handle: handle() if body["id"] == "h45" else OUTAGE
    scene.given([hold(f"h{n}", amount=1) for n in range(47)])
    for _ in range(3):
        work(scene.home, status=3)
    assert world.states() == {"h45": "released"}


def test_a_refusal_fails_the_effect_and_releases_its_hold(scene, world):
    booked(scene, world)
    world.intercept = lambda path, body, handle: (
        (409, {"refused": "card 4242 declined"}) if path == "/apply" else handle()
    )
    done = cli(scene.home, "worker", "--once", status=1)

    assert "card 4242 declined" in done.stderr
    assert scene.rows("SELECT state, ref FROM effects") == [
        ("failed", "refused by inventory"),
        ("failed", None),
    ]
    assert world.states() == {"h": "released"}


@pytest.mark.parametrize(
    ("answer", "complaint"),
    [
        ((404, {"entry": None}), "404"),
        ((409, {"error": "try later"}), "refused"),
        ((200, {}), "missing required field"),
        ((200, {"id": "other", "state": "applied"}), "about other"),
        ((200, {"id": "p/h", "state": "held"}), "is held"),
        ((200, {"id": "p/h", "state": "applied", "amount": 101}), "101 EUR"),
        ((200, {"id": "p/h", "state": "applied", "unit": "USD"}), "100 USD"),
    ],
)
def test_a_doubtful_answer_settles_nothing(scene, world, answer, complaint):
    booked(scene, world)
    world.bind(scene.home, timeout_ms=300)
    status, content = answer
    found = {"entry": content} if status == 200 else content
    world.intercept = lambda path, *_: (status, found if path == "/look-up" else content)

    assert list(work(scene.home, status=3)["undelivered"]) == ["p/h"]
    assert scene.rows(EFFECTS) == [("p/h", "unknown"), ("p/t", "pending")]
    assert world.paths().count("/apply") == 1
    assert complaint in status_of(scene.home).stuck[0].error


def test_it_records_what_the_downstream_took_and_undoes_it_by_short_ids(scene, world):
    world.bind(scene.home, short_ids=True, complete=True)
    booked(scene, world)
    world.intercept = lambda path, body, handle: (
        world.handle(path, {**body, "amount": 60}) if body.get("hold") else handle()
    )
    work(scene.home)
    scene.given(compensate("p/h"))
    work(scene.home)

    _, undo = world.calls[-1]
    assert (undo["id"], undo["undoes"]) == (short_id("p/h/undo/1"), short_id("p/h"))
    assert world.rows("SELECT free FROM stock") == [(10**9,)]
    assert scene.rows("SELECT taken, undone, net FROM net_effects WHERE unit = 'EUR'") == [
        (60, 60, 0)
    ]
    assert cli_json(scene.home, "reconcile", "--source", "inventory", "--grace", "0s")["rows"] == 3


def test_imported_requests_are_left_alone_until_an_operator_asks(home, tmp_path):
    history = [
        policy(),
        plan(),
        *ready(hold("won")),
        hold("lost", branch="b"),
        decide(),
        promote("won"),
    ]
    with Ledger.open(home) as ledger:
        now = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
        assert all(r["ok"] for r in ledger.import_many([{**c, "at": now} for c in history]))
    world = World(tmp_path / "inventory.sqlite")
    world.bind(home)

    work(home)
    assert world.calls == []
    cli(home, "apply", "-", input=json.dumps(release("lost")))
    work(home)
    world.stop()
    assert world.calls == [("/release", {"id": "lost"})]


def test_one_outage_stalls_no_other_and_shows_in_status(scene, world, tmp_path):
    other, mended = World(tmp_path / "other.sqlite"), threading.Event()
    world.bind(scene.home, tools=["seat"], concurrency=3, timeout_ms=200)
    other.bind(scene.home, "other", alone=False, tools=["edit"])
    world.intercept = lambda path, body, handle: handle() if mended.wait(0.1) else OUTAGE
    scene.given([hold(f"h{n}", branch=f"b{n}", amount=1) for n in range(60)])
    scene.given(ready(ticket("t"), intent={}), decide(), promote("t", id="p"))

    with following(scene.home) as worker:
        until(lambda: other.states() == {"p/t": "applied"})
        until(lambda: len(status_of(scene.home).stuck) >= 20)
        assert r"down \u001b[31mfor repairs" in cli(scene.home, "status").stdout
        mended.set()
        until(lambda: status_of(scene.home).unverified == 0)
        worker.send_signal(signal.SIGTERM)
        assert worker.communicate(timeout=30)[0].startswith(b"0 expired, 60 released, 1 applied")
    other.stop()
    assert (worker.returncode, status_of(scene.home).stuck) == (0, [])


def test_calls_keep_to_the_rate_and_the_concurrency(scene, world):
    starts, running, peaks = [], [], []

    def slowly(path, body, handle):
        starts.append(time.monotonic())
        running.append(1)
        peaks.append(len(running))
        until(lambda: max(peaks) >= 3)
        time.sleep(0.2 if len(starts) < 8 else 0)  # Time for a fourth to start, if it could.
        running.pop()
        return handle()

    world.intercept = slowly
    world.bind(scene.home, concurrency=3, calls_per_second=20, timeout_ms=30_000)
    scene.given([hold(f"h{n}", amount=1) for n in range(31)])
    work(scene.home)

    assert (len(starts), max(peaks)) == (30, 3)
    assert starts[-1] - starts[0] > 1.2


def test_several_workers_send_each_effect_once(scene, world):
    for n in range(60):
        run = {"run": f"run-{n}"}
        steps = [ready(ticket(f"t{n}{s}", step=s, **run), intent={}) for s in "ab"]
        scene.given(plan(**run), steps, decide(f"d{n}", **run))
        scene.given(promote(f"t{n}a", f"t{n}b", id=f"p{n}", decision=f"d{n}", **run))
    with following(scene.home), following(scene.home), following(scene.home):
        until(lambda: status_of(scene.home).effects["applied"] == 120)

    sent = [body["id"] for path, body in world.calls if path == "/apply"]
    assert len(sent) == len(set(sent)) == 120
    assert all(sent.index(f"p{n}/t{n}a") < sent.index(f"p{n}/t{n}b") for n in range(60))


PLUGIN = """
import time
from pathlib import Path
from ledger.downstream import Entry

class Shelf:
    def __init__(self, notes):
        self.notes = Path(notes)
    def release(self, id):
        time.sleep(999 * (id == "hangs"))
        self.notes.write_text(id)
        return Entry(id, "released", ref="shelf-1")
    place = look_up = apply = undo = entries = None
"""


def test_a_python_class_with_a_call_that_hangs(scene, tmp_path):
    (scene.home / "shelf.py").write_text(PLUGIN)
    settings = {"class": "shelf:Shelf", "options": {"notes": str(tmp_path / "notes")}}
    write_settings(scene.home, "downstreams.shelf", tools=["seat"], timeout_ms=200, **settings)
    scene.given(hold("hangs"), hold("h"), discard("h"))

    assert work(scene.home, status=3)["undelivered"] == {"hangs": "shelf: no answer in 0.2 s"}
    assert (tmp_path / "notes").read_text() == "h"
    assert scene.rows("SELECT hold, ref FROM log.release_receipt") == [("h", "shelf-1")]


@pytest.mark.parametrize(
    ("settings", "complaint"),
    [
        ({"class": "nowhere:Shelf"}, "cannot load nowhere:Shelf"),
        ({"class": "json:JSONDecoder"}, "lacks place"),
        ({"url": "inventory"}, "a url is"),
        ({"url": "https://downstream.invalid", "token_env": "UNSET"}, "UNSET"),
        ({"url": "http://downstream.invalid", "token_env": "PATH"}, "in clear"),
        ({"url": "https://downstream.invalid", "timeout": 5}, "downstreams.shelf"),
    ],
)
def test_bad_settings_stop_it_before_any_call(scene, settings, complaint):
    write_settings(scene.home, "downstreams.shelf", tools=["seat"], **settings)
    assert complaint in cli(scene.home, "worker", "--once", status=2).stderr


def test_work_with_no_downstream_is_counted_and_left(scene):
    scene.given(hold("h"), discard("h"))
    assert work(scene.home)["unbound"] == {"seat": 1}


def test_cancel_and_resume(scene, world):
    booked(scene, world)
    scene.given(claim("p/h", lease_ms=1), violation("seat"))

    done = cli(scene.home, "effects", "cancel", "p/h", "p/t", "--reason", "no", status=1)
    assert done.stdout.startswith("p/h: claimed: p/h may have been sent")
    assert [
        e["effect"] for e in cli_json(scene.home, "effects", "list", "--state", "withheld")
    ] == ["p/h"]
    cli(scene.home, "effects", "resume", "-", "--reason", "fixed", input="p/h\n")
    work(scene.home)

    assert scene.rows(EFFECTS) == [("p/h", "applied"), ("p/t", "failed")]


@pytest.mark.parametrize(
    ("flaw", "failing"),
    [
        (None, []),
        ("never expires", ["expires_by_itself"]),
        ("forgets released ids", ["keeps_released_id_refused"]),
        ("refuses a second release", ["releases_idempotently"]),
        ("rounds amounts", ["answers_by_id"]),
    ],
)
def test_downstream_check(scene, world, flaw, failing):
    def flawed(path, body, handle):
        state = world.states().get(body.get("id"))
        if flaw == "forgets released ids" and path == "/place" and state == "released":
            return 200, {"id": body["id"], "state": "held"}
        if flaw == "refuses a second release" and path == "/release" and state == "released":
            return 409, {"refused": "already released"}
        return world.handle(path, {**body, "amount": 10}) if flaw == "rounds amounts" else handle()

    world.intercept = flawed
    world.server.inventory.never_expire = flaw == "never expires"
    verdict = cli_json(
        scene.home, "downstream", "check", "inventory", "--ttl", "1s", status=len(failing)
    )

    assert [check["name"] for check in verdict["checks"] if not check["ok"]] == failing
    assert set(world.states().values()) == {"released"}
    if failing:
        assert verdict["evidence"] is None
    else:
        terms = {"evidence": [verdict["evidence"]], "hold": {**verdict["hold"], "limits": {}}}
        scene.given(policy(tool("seat", "BOUNDED_HOLD", **terms)))
        cli(scene.home, "reconcile", "--source", "inventory")


def test_a_program_that_runs_the_command_gets_its_signals_back(scene):
    numbers = (signal.SIGINT, signal.SIGTERM)
    before = list(map(signal.getsignal, numbers))
    app(["--home", str(scene.home), "worker", "--once"], standalone_mode=False)
    assert list(map(signal.getsignal, numbers)) == before
