"""What runs with no speculation is on the books too, even while the ledger is down."""

import asyncio
import fcntl
import subprocess
import sys
from contextlib import ExitStack, closing, contextmanager, nullcontext
from types import SimpleNamespace

import httpx
import pytest
from localstripe.resources import PaymentIntent

from ledger import BadInput, Ledger, Refusal
from ledger.downstream import Refused
from ledger.providers.stripe import Stripe
from local_stripe import DECLINED, KEY, VISA
from scenario import audit_of, cli, cli_json, plan, rows, secrets_in, taken
from speculation import HoldTool, NotApplied, ReadTool, speculate
from speculation.recorder import Recorder
from speculation.values import encoded_in_part
from world import until, write_settings

pytestmark = pytest.mark.anyio

WHO = {"run": "trip", "principal": "user", "patience": "300ms"}
LIMITS = {"EUR": {"max_amount": 500, "max_outstanding": 2_000}}
CALLS = "SELECT tool, speculated, outcome, error FROM calls"


class Shop:
    def __init__(self, home, api):
        self.home, self.api = home, api
        home.mkdir()
        (home / "specledger.toml").write_text("lock_timeout_ms = 500\n")
        settings = {"class": "ledger.providers.stripe:Stripe", "options": {"url": api.url}}
        write_settings(home, "downstreams.stripe", tools=["card"], complete=True, **settings)
        self.ledger = Ledger.open(home)
        self.card, self.echo = HoldTool("card", "stripe"), ReadTool("echo", lambda value: value)
        self.ledger.publish_policy(
            [
                self.card.policy({"contract": "terms"}, limits=LIMITS),
                self.echo.policy({"test": "ours"}),
            ]
        )

    async def run(self, function, approval=None, **options):
        async with speculate(self.ledger, **WHO, **options) as spec:
            return await spec.promote(spec.branch("only", function), approval=approval)

    def pay(self, amount, unit="EUR", arguments=VISA, **options):
        return lambda branch: branch.hold(
            self.card, "cards", amount=amount, unit=unit, arguments=arguments, **options
        )

    @contextmanager
    def ledger_down(self):
        with (self.home / "writer.lock").open("a") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            yield

    def rows(self, sql):
        return rows(self.home, sql)


@pytest.fixture
def shop(home, stripe_api):
    made = Shop(home, stripe_api)
    yield made
    made.ledger.close()
    assert audit_of(home).findings == []


def cancel_reservation(code, reason=None):
    if reason is None:
        raise KeyError(code)


async def test_every_call_is_recorded_before_it_runs_and_without_its_arguments(shop):
    async def work(branch):
        await branch.call(shop.echo, 1)
        assert await branch.call(shop.rows, CALLS) == [
            ("echo", True, "returned", None),
            ("rows", False, None, None),
        ]
        await branch.call(cancel_reservation, "secret-a-", reason=object())
        await branch.call(shop.echo, "secret-b-")
        await shop.echo("secret-c-")
        with pytest.raises(KeyError):
            await branch.call(cancel_reservation, "secret-d-")

    receipt = await shop.run(work)

    assert shop.rows(CALLS)[2:] == [
        ("cancel_reservation", False, "returned", None),
        *[("echo", False, "returned", None)] * 2,
        ("cancel_reservation", False, "raised", "KeyError"),
    ]
    assert (len(receipt.salts), secrets_in(shop.home)) == (5, set())
    for id in ("trip", receipt.id):
        assert len(cli_json(shop.home, "show", id)["calls"]) == 6
    told = cli(shop.home, "history", "--tool", "cancel_reservation").stdout
    assert (told.count("started with no ticket"), told.count("raised KeyError")) == (2, 1)
    assert "nothing to do" not in cli(shop.home, "show", "trip").stdout


async def test_a_losers_call_has_its_outcome_too(shop):
    slow = ReadTool("slow", asyncio.sleep)
    shop.ledger.publish_policy([slow.policy({"test": "ours"})])
    async with speculate(shop.ledger, **WHO) as spec:
        spec.branch("slow", lambda branch: branch.call(slow, 60))
        await spec.branch("quick", lambda branch: branch.call(slow, 0.2))
        await spec.promote(None)

    assert sorted(shop.rows("SELECT branch, outcome FROM calls")) == [
        ("quick", "returned"),
        ("slow", "cancelled"),
    ]


@pytest.mark.parametrize(("amount", "unit"), [(501, "EUR"), (1, "USD")])
async def test_a_hold_over_its_limit_needs_an_approval_and_until_then_nothing_is_taken(
    shop, amount, unit
):
    async def both(branch):
        await shop.pay(100)(branch)
        return await shop.pay(amount, unit)(branch)

    async with speculate(shop.ledger, **WHO) as spec:
        branch = spec.branch("only", both)
        with pytest.raises(Refusal, match="approval_required"):
            await spec.promote(branch)
        assert shop.api.statuses() == ["requires_capture"]
        receipt = await spec.promote(branch, approval="ticket 7")

    assert (receipt.result.state, shop.api.net()) == ("applied", 100 + amount)
    assert shop.rows("SELECT state, direct FROM holds") == [("promoted", False), ("promoted", True)]
    assert [row["approval"] for row in cli_json(shop.home, "report", "approvals")] == [
        "ticket 7"
    ] * 2
    assert cli_json(shop.home, "report", "losing-effects") == []


async def test_a_limit_holds_for_a_hold_that_comes_up_after_the_promotion(shop):
    async def later(branch):
        await branch.call(print)
        await shop.pay(501)(branch)

    with pytest.raises(Refusal, match="approval_required"):
        await shop.run(later)
    assert shop.api.requests == []


async def test_a_direct_hold_can_be_compensated_and_reconciled(shop):
    await shop.run(shop.pay(400, then={"amount_to_capture": 300}), control=1)
    [(effect,)] = shop.rows("SELECT effect FROM net_effects WHERE net = 300")

    cli(shop.home, "compensate", effect, "--amount", 100, "--reason", "late", "--yes")
    cli(shop.home, "worker", "--once")

    assert (shop.api.net(), audit_of(shop.home).amounts["EUR"].promoted) == (200, 400)
    assert cli_json(shop.home, "reconcile", "--source", "stripe", "--grace", "0s")["rows"] == 2


async def test_a_shut_tools_normal_calls_are_listed_for_review(shop):
    shop.ledger.report_violation(shop.card.digest, "egress", "it books by itself")
    await shop.run(shop.pay(400))

    [row] = cli_json(shop.home, "rollout", "cleanup")
    assert (row["action"], row["tool"], row["amount"]) == ("review", "card", 400)


@pytest.mark.parametrize("control", [0, 1])
async def test_a_declined_hold_is_released_and_takes_nothing(shop, control):
    with pytest.raises(Refused, match="declined"):
        await shop.run(shop.pay(400, arguments=DECLINED), control=control)

    assert shop.api.statuses() == ["canceled"]
    assert shop.rows("SELECT state, downstream FROM holds") == [("released", "clear")]
    assert ("GET", "/v1/payment_intents") not in [each[1:] for each in shop.api.requests]


@pytest.mark.parametrize("control", [0, 1])
@pytest.mark.parametrize("answer", ["true", "false", None])
async def test_a_hold_waits_for_3d_secure(shop, answer, control):
    def authenticate(entry):
        if answer is not None:
            form = {"client_secret": entry.action["client_secret"], "success": answer}
            path = f"{shop.api.url}/v1/payment_intents/{entry.ref}/_authenticate"
            httpx.post(path, data=form, auth=(KEY, ""), trust_env=False).raise_for_status()

    pay = shop.pay(400, arguments=shop.api.card("4000002760003184"), on_pending=authenticate)
    with pytest.raises((Refused, Refusal)) if answer != "true" else nullcontext():
        await shop.run(pay, control=control, ttl="2s")

    assert shop.api.statuses() == ["succeeded" if answer == "true" else "canceled"]
    [intent] = shop.api.all(PaymentIntent)
    assert subprocess.run(["grep", "-rqa", intent.client_secret, shop.home]).returncode == 1


async def test_a_policy_has_what_the_downstream_declares_and_the_hold_counts_by_that(shop):
    for tool, home in ((HoldTool("card", Stripe(url=shop.api.url)), None), (shop.card, shop.home)):
        terms = tool.policy({"contract": "terms"}, home=home)["hold"]
        assert (terms["auto_expiry"], terms["provider_ttl_ms"]) == (False, 7 * 86_400_000)

    await shop.run(shop.pay(400))  # Under a policy that lacks it.
    assert shop.rows("SELECT datediff('day', expires_at, held_until_at) FROM holds") == [(7,)]


async def test_while_the_ledger_is_down_the_records_wait_and_the_limit_holds(shop):
    await shop.run(shop.pay(100))
    shop.card = HoldTool("card", "stripe")  # As in a new process, which has seen no policy.

    async def work(branch):
        await branch.call(cancel_reservation, "secret-a-", reason="none")
        await shop.pay(400, arguments={**VISA, "metadata": {"who": "secret-b-"}})(branch)

    with shop.ledger_down():
        assert (await shop.run(work)).id is None
        with pytest.raises(Refusal, match="approval_required"):
            await shop.run(shop.pay(501))
        assert (shop.api.net(), len(shop.rows(CALLS)), secrets_in(shop.home)) == (500, 1, set())

    until(lambda: not any((shop.home / "backlog").iterdir()))
    assert shop.rows(CALLS)[1:] == [
        ("cancel_reservation", False, "returned", None),
        ("card", False, "returned", None),
    ]
    assert shop.rows("SELECT sum(net) FROM net_effects") == [(500,)]
    cli(shop.home, "reconcile", "--source", "stripe", "--grace", "0s")


@pytest.mark.parametrize("approval", ["", False, 4711])
async def test_only_a_reference_is_an_approval(shop, approval):
    with shop.ledger_down(), pytest.raises(BadInput, match="an approval is"):
        await shop.run(shop.pay(501), approval=approval)
    assert shop.api.requests == []


async def test_a_locked_store_still_gives_its_limits_to_a_process_that_has_seen_none(shop):
    shop.card = HoldTool("card", "stripe")
    with shop.ledger_down(), pytest.raises(Refusal, match="approval_required"):
        await shop.run(shop.pay(501))


def test_a_late_hold_that_lacked_its_approval_is_a_finding_until_it_is_settled(scene):
    scene.given(taken("late", amount=501, made_at="2026-01-01T00:00:00Z"))
    assert [finding.kind for finding in audit_of(scene.home).findings] == ["missing_approval"]
    cli(scene.home, "settle", "late", "--reason", "approved afterwards")
    assert audit_of(scene.home).ok


async def test_a_ledger_that_answers_too_late_leaves_no_hold_outstanding(shop):
    async def work(branch):
        await branch.call(print)
        with shop.ledger_down():
            await shop.pay(400)(branch)

    await shop.run(work)

    until(lambda: not any((shop.home / "backlog").iterdir()))
    assert shop.rows("SELECT DISTINCT downstream FROM holds") == [("clear",)]
    assert shop.rows("SELECT net FROM net_effects") == [(shop.api.net(),)] == [(400,)]


@pytest.mark.parametrize("others", [0, 1])
async def test_a_speculated_hold_that_is_recorded_too_late_is_withdrawn(shop, others):
    async def work(branch):
        with shop.ledger_down():
            ahead = asyncio.gather(*(shop.ledger.apply_async(plan(run="x")) for _ in range(others)))
            await asyncio.sleep(0.01)
            paying = asyncio.ensure_future(shop.pay(400)(branch))
            await asyncio.sleep(0.4)  # Past the agent's patience, and short of the writer's.
        await asyncio.gather(paying, ahead)

    await shop.run(work)

    until(lambda: not any((shop.home / "backlog").iterdir()))
    assert shop.rows("SELECT DISTINCT downstream FROM holds") == [("clear",)]
    assert shop.rows("SELECT net FROM net_effects") == [(shop.api.net(),)] == [(400,)]


async def test_a_kill_switch_stops_a_direct_capture_that_is_not_yet_sent(shop, monkeypatch):
    insist = Recorder.insist

    async def then_shut(recorder, *commands):
        results = await insist(recorder, *commands)
        shop.ledger.report_violation(shop.card.digest, "egress", "it books by itself")
        return results

    monkeypatch.setattr(Recorder, "insist", then_shut)
    with pytest.raises(NotApplied, match="withheld"):
        await shop.run(shop.pay(400), control=1)
    assert shop.api.net() == 0


async def test_a_function_runs_whatever_its_arguments_are(shop):
    class Awkward:
        def __getattr__(self, name):
            raise KeyError(name)

    assert (await shop.run(lambda branch: branch.call(bool, Awkward()))).result


def test_an_argument_that_is_not_plain_data_hides_no_other_from_the_digest():
    (loop := []).append(loop)

    assert encoded_in_part({"args": ("PNR123", object()), "kwargs": {"why": 1}}) == (
        b'{"args":["PNR123","<object>"],"kwargs":{"why":1}}'
    )
    assert encoded_in_part([SimpleNamespace(code="A", to=object()), {"\udce9": 1}]) == (
        b'[{"code":"A","to":"<object>"},"<dict>"]'
    )
    assert encoded_in_part(loop) == b'[[[["<list>"]]]]'


def test_a_record_that_the_ledger_refuses_is_kept(shop, caplog):
    with closing(shop.ledger.backlog.new_slip()) as slip:
        slip.add([{"op": "start_call", "id": "call"}])

    until(lambda: "a call is not recorded" in caplog.text)
    assert [path.suffix for path in (shop.home / "backlog").iterdir()] == [".refused"]
    assert "Calls that are off the books: 1" in cli(shop.home, "status", "--check", status=1).stdout


async def test_nothing_is_taken_if_the_ledger_goes_down_between_placing_and_taking(shop):
    with ExitStack() as outage:
        place = Stripe.place

        def then_down(self, hold):
            outage.enter_context(shop.ledger_down())
            return place(self, hold)

        outage.enter_context(pytest.MonkeyPatch.context()).setattr(Stripe, "place", then_down)
        with pytest.raises(Refusal, match="unavailable"):
            await shop.run(shop.pay(400), control=1)

    assert shop.api.statuses() == ["canceled"]
    until(lambda: shop.rows("SELECT downstream FROM holds") == [("clear",)])


async def test_a_capture_whose_answer_is_lost_is_settled_by_a_worker(shop):
    shop.api.planned = [None, None, *["lost"] * 4]  # The hold and a look at it are answered.
    with pytest.raises(NotApplied, match="unknown"):
        await shop.run(shop.pay(400), control=1)

    assert cli_json(shop.home, "worker", "--once")["applied"] == 1
    assert shop.rows("SELECT net FROM net_effects") == [(shop.api.net(),)] == [(400,)]


KILLED = """
import asyncio, os, sys
from ledger import Ledger
from ledger.providers.stripe import Stripe
from speculation import HoldTool, speculate

home, method, is_done_first = sys.argv[1:]
real = getattr(Stripe, method)
setattr(Stripe, method, lambda *given: (is_done_first and real(*given), os.kill(os.getpid(), 9)))

async def pay(branch):
    card = {"payment_method": "pm_card_visa"}
    await branch.hold(HoldTool("card", "stripe"), "cards", amount=400, unit="EUR", arguments=card)

async def main():
    terms = {"run": "trip", "principal": "user", "patience": "100ms", "ttl": "1s"}
    async with speculate(Ledger.open(home), **terms) as spec:
        await spec.promote(spec.branch("only", pay))

asyncio.run(main())
"""


@pytest.mark.parametrize(
    ("method", "is_done_first", "net"),
    [("place", "yes", 0), ("apply", "", 0), ("apply", "yes", 400)],
)
def test_an_agent_that_is_killed_while_the_ledger_is_down_leaves_its_record(
    shop, method, is_done_first, net
):
    settings = shop.home / "specledger.toml"
    settings.write_text(settings.read_text() + "timeout_ms = 1500\n")
    with shop.ledger_down():
        killed = subprocess.run([sys.executable, "-c", KILLED, shop.home, method, is_done_first])
    assert killed.returncode == -9

    def is_settled():
        cli(shop.home, "worker", "--once", status=None)
        return shop.rows("SELECT downstream FROM holds") == [("clear",)]

    until(is_settled)
    assert shop.api.statuses() == ["succeeded" if net else "canceled"]
    assert shop.rows("SELECT coalesce(sum(net), 0) FROM net_effects") == [(net,)]
