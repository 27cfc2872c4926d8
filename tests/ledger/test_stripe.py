"""The Stripe downstream: its requests against stripe-mock, its behaviour against localstripe."""

import os
import re
import subprocess
from datetime import UTC, datetime, timedelta

import pytest
from localstripe.resources import PaymentIntent, Refund
from msgspec.structs import replace

from ledger import BadInput, Unavailable
from ledger.downstream import Busy, Call, Hold, Refused
from ledger.providers.stripe import Stripe, _Transport
from local_stripe import DECLINED, KEY, VISA
from machine import program
from scenario import cli, cli_json
from world import write_settings

STRIPE_MOCK = "github.com/stripe/stripe-mock@v0.208.0"


def hold(id="h", arguments=VISA, **fields):
    now = datetime.now(UTC)
    usual = Hold(id, "cards", 1_000, "EUR", now + timedelta(minutes=2), arguments, now)
    return replace(usual, **fields)


def capture(ref, **arguments):
    return Call("p/h", "pay", arguments or None, "h", amount=1_000, unit="EUR", ref=ref)


def refund(ref, amount, number=1):
    return Call(f"p/h/undo/{number}", "pay", undoes="p/h", amount=amount, unit="EUR", ref=ref)


@pytest.fixture
def stripe(stripe_api):
    return Stripe(url=stripe_api.url)


@pytest.fixture
def stripe_mock(tmp_path, monkeypatch):
    install = [program("go"), "install", STRIPE_MOCK]
    subprocess.run(install, env={**os.environ, "GOBIN": str(tmp_path)}, check=True, timeout=600)
    monkeypatch.setenv("STRIPE_SECRET_KEY", KEY)
    serve = [tmp_path / "stripe-mock", "-http-addr", "127.0.0.1:0", "-https-addr", "127.0.0.1:0"]
    with subprocess.Popen(serve, stdout=subprocess.PIPE, text=True) as mock:
        found = (re.search(r"HTTP at address: (\S+)", line) for line in mock.stdout)
        yield f"http://{next(filter(None, found))[1]}"
        mock.kill()


def test_stripes_own_mock_accepts_every_request(stripe_mock, monkeypatch):
    """It keeps no state, so only the statuses of its answers mean anything."""
    answered, send = [], _Transport.request

    def watched(client, method, url, *arguments, **keywords):
        answer = send(client, method, url, *arguments, **keywords)
        path = re.sub(r"/pi_\w+", "/ID", url.removeprefix(stripe_mock).partition("?")[0])
        answered.append((method, path, answer[1]))
        return answer

    monkeypatch.setattr(_Transport, "request", watched)
    stripe = Stripe(url=stripe_mock, list_days=3)
    saved_card = {**VISA, "customer": "cus_1", "off_session": True, "metadata": {"order": "7"}}
    with pytest.raises(Refused, match="the hold is failed"):  # That is its one sample's status.
        stripe.place(hold(arguments=saved_card))
    stripe.look_up("h", hold=hold())
    stripe.release("h", hold=hold())
    monkeypatch.setattr(Stripe, "_own", lambda self, ref, _: self._intent(ref))
    stripe.apply(capture("pi_1", amount_to_capture=600))
    stripe.undo(refund("pi_1", 100))
    list(stripe.entries())

    assert set(answered) == {
        ("post", "/v1/payment_intents", 200),
        ("get", "/v1/payment_intents", 200),
        ("get", "/v1/payment_intents/ID", 200),
        ("post", "/v1/payment_intents/ID/cancel", 200),
        ("post", "/v1/payment_intents/ID/capture", 200),
        ("post", "/v1/refunds", 200),
        ("get", "/v1/refunds", 200),
    }
    with pytest.raises(Refused, match="validation"):
        stripe.place(hold(arguments={**VISA, "no_such_field": 1}))


@pytest.mark.parametrize("are_keys_forgotten", [False, True])
def test_a_capture_and_a_refund_happen_once(stripe, stripe_api, are_keys_forgotten):
    ref = stripe.place(hold()).ref
    assert stripe.look_up("p/h", ref, hold()) is None
    for send, call in (
        (stripe.apply, capture(ref, amount_to_capture=600)),
        (stripe.undo, refund(ref, 100)),
    ):
        first = send(call)
        if are_keys_forgotten:
            stripe_api.answers.clear()
        assert first == send(call) == stripe.look_up(call.id, ref, hold())

    assert stripe_api.net() == 500
    assert stripe.look_up("p/h/undo/2", ref, hold()) is None
    listed = [(entry.id, entry.state, entry.amount) for entry in stripe.entries()]
    assert listed == [("h", "applied", 600), ("p/h/undo/1", "applied", 100)]
    assert stripe.release("h", ref).state == "applied"
    with pytest.raises(Refused, match="amount_too_large"):
        stripe.undo(refund(ref, 501, number=2))


@pytest.mark.parametrize("days_later", [0, 2])
def test_a_hold_whose_answer_was_lost_is_found_and_released(stripe, stripe_api, days_later):
    stripe_api.planned = ["lost", "lost"]
    with pytest.raises(Exception, match="cannot reach Stripe"):
        stripe.place(hold())
    for n in range(120):
        stripe.place(hold(f"other-{n}"))
    lost = hold(arguments=None, issued_at=datetime.now(UTC) - timedelta(days=days_later))
    if days_later:
        stripe_api.answers.clear()

    assert stripe.look_up("h", hold=lost).state == "held"
    assert [stripe.release("h", hold=lost).state for _ in range(2)] == ["released"] * 2
    assert stripe_api.statuses().count("requires_capture") == 120


@pytest.mark.parametrize("was_placed", [False, True])
def test_a_released_id_cannot_be_placed(stripe, stripe_api, was_placed):
    ref = stripe.place(hold()).ref if was_placed else None
    stripe.release("h", ref, hold())

    with pytest.raises(Refused, match="released"):
        stripe.place(hold())
    assert stripe_api.statuses() == ["canceled"]


def test_a_released_hold_cannot_be_captured(stripe):
    stripe.release("h", ref := stripe.place(hold()).ref)
    with pytest.raises(Refused, match="unexpected_state"):
        stripe.apply(capture(ref))


def test_a_declined_card_is_refused_with_the_name_of_what_it_left(stripe, stripe_api):
    with pytest.raises(Refused, match="card_declined") as refusal:
        stripe.place(hold(arguments=DECLINED))
    assert refusal.value.ref == stripe_api.all(PaymentIntent)[0].id


@pytest.mark.parametrize(
    ("wrong", "complaint"),
    [
        (hold(arguments=None), "payment_method"),
        (hold(arguments={**VISA, "capture_method": "automatic"}), "capture_method"),
        (hold(unit="ISK"), "ISO 4217"),
        (hold(expires_at=datetime(2020, 1, 1, tzinfo=UTC)), "expired"),
    ],
)
def test_a_hold_that_could_go_wrong_is_never_sent(stripe, stripe_api, wrong, complaint):
    with pytest.raises(Refused, match=complaint):
        stripe.place(wrong)
    assert stripe_api.requests == []


def test_a_capture_is_never_for_more_than_the_hold(stripe):
    with pytest.raises(Refused, match="1 to 1000"):
        stripe.apply(capture(stripe.place(hold()).ref, amount_to_capture=1_001))


def test_a_ref_of_someone_elses_payment_moves_none_of_their_money(stripe, stripe_api):
    theirs, paid = (stripe.place(hold(id)).ref for id in ("theirs", "paid"))
    stripe.apply(replace(capture(paid), id="p/paid", hold="paid"))
    stripe.place(hold())

    for send, call in ((stripe.apply, capture(theirs)), (stripe.undo, refund(paid, 100))):
        with pytest.raises(Refused, match="is not"):
            send(call)
    assert stripe.look_up("p/h", paid, hold()) is None
    assert stripe.release("h", theirs, hold()).ref != theirs
    assert (stripe_api.statuses(), stripe_api.net()) == (
        ["canceled", "requires_capture", "succeeded"],
        1_000,
    )


def test_the_clients_debug_lines_have_no_card(stripe, caplog):
    caplog.set_level("DEBUG", "stripe")
    stripe.place(hold())
    assert "payment_intents" in caplog.text and "pm_card" not in caplog.text


def test_another_accounts_key_fails_no_effect(stripe):
    with pytest.raises(Exception, match="Not Found") as fault:
        stripe.apply(capture("pi_elsewhere"))
    assert not isinstance(fault.value, Refused)
    with pytest.raises(Unavailable):
        stripe.release("h")


def test_a_refund_can_be_pending_and_can_fail_after_it_succeeded(stripe, stripe_api):
    stripe.apply(capture(ref := stripe.place(hold()).ref))
    stripe_api.new_refund_status = lambda: "pending"
    states = [stripe.undo(refund(ref, 100)).state]
    for status in ("succeeded", "failed"):
        stripe_api.all(Refund)[0].status = status
        states.append(stripe.look_up("p/h/undo/1", ref, hold()).state)
    assert states == ["pending", "applied", "failed"]


def test_a_rate_limit_is_waited_out_and_then_handed_on(stripe, stripe_api):
    stripe_api.planned = ["limited"]
    stripe.place(hold())
    first, second = (at for at, *_ in stripe_api.requests)
    assert second - first >= 1

    stripe_api.limited = 1
    with pytest.raises(Busy):
        stripe.place(hold("other"))


def test_the_key_goes_only_where_it_is_safe(monkeypatch):
    monkeypatch.delenv("STRIPE_SECRET_KEY", raising=False)
    with pytest.raises(BadInput, match="STRIPE_SECRET_KEY"):
        Stripe(url="http://127.0.0.1")
    monkeypatch.setenv("STRIPE_SECRET_KEY", KEY)
    with pytest.raises(BadInput, match="in clear"):
        Stripe(url="http://stripe.invalid")


def test_it_passes_the_hold_contract_and_declares_its_own_schedule(scene, stripe_api):
    settings = {"class": "ledger.providers.stripe:Stripe", "options": {"url": stripe_api.url}}
    write_settings(scene.home, "downstreams.stripe", tools=["seat"], **settings)
    card = '{"payment_method": "pm_card_visa"}'

    report = cli_json(scene.home, "downstream", "check", "stripe", "--arguments", card)

    assert (report["hold"]["auto_expiry"], report["hold"]["provider_ttl_ms"]) == (
        False,
        604_800_000,
    )
    assert set(stripe_api.statuses()) == {"canceled"}


def test_short_ids_are_refused_since_they_would_fail_every_refund(scene):
    adapter = {"class": "ledger.providers.stripe:Stripe", "tools": ["seat"]}
    write_settings(scene.home, "downstreams.stripe", short_ids=True, **adapter)

    assert "unset short_ids" in cli(scene.home, "worker", "--once", status=2).stderr


def test_the_proxy_variables_are_obeyed_whatever_else_they_list(
    stripe_api, refusing_address, monkeypatch
):
    monkeypatch.setenv("http_proxy", refusing_address)
    monkeypatch.setenv("no_proxy", "fd00::/8,[::1],127.0.0.1")
    assert list(Stripe(url=stripe_api.url).entries()) == []

    monkeypatch.setenv("no_proxy", "fd00::/8")
    with pytest.raises(Exception, match="cannot reach Stripe"):
        list(Stripe(url=stripe_api.url).entries())
