"""Every call over HTTP has an end, and a peer that asks for a pause gets it."""

import json
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from datetime import UTC, datetime, timedelta
from email.utils import format_datetime

import httpx
import pytest

from certificates import self_signed
from ledger import Ledger
from ledger.delivery import slots
from ledger.delivery.link import Link
from ledger.downstream import Busy, Entry, Hold
from ledger.errors import Unavailable
from ledger.home import Home
from ledger.remote import client
from ledger.remote.deadlines import http_client, within
from ledger.remote.retry_after import pause_asked
from ledger.settings import DownstreamSettings
from ledgerd.alerts.sender import Sender
from ledgerd.worker import Worker
from peer import SLOW_WAYS, Peer
from receiver import SECRET
from reconciliation.fetching import from_downstream
from scenario import discard, hold, plan, report_break, status_of
from world import until, write_settings

NOON = "Mon, 02 Mar 2026 12:00:00 GMT"
RELEASED = (200, {"id": "h", "state": "released"}, {})
APPLIED = (200, [{"id": "p", "ok": True}], {})


@pytest.fixture
def peer():
    with Peer() as running:
        yield running


def busy(pause, status=503):
    return status, {"code": "unavailable", "message": "busy"}, {"Retry-After": str(pause)}


def in_seconds(seconds):
    return format_datetime(datetime.now(UTC) + timedelta(seconds=seconds), usegmt=True)


def link_to(peer, home, **settings):
    terms = DownstreamSettings(tools=["seat"], url=peer.url, **settings)
    return Link.configured("shop", terms, Home(home))


@pytest.mark.parametrize(
    ("asked", "seconds"),
    [
        ("7", 7),
        (" 0 ", 0),
        ("1.5", 1.5),
        ("9" * 5_000, 300),
        ("Mon, 02 Mar 2026 12:00:30 GMT", 30),
        ("Monday, 02-Mar-26 12:00:30 GMT", 30),
        ("Mon Mar  2 12:00:30 2026", 30),
        ("Mon, 02 Mar 2026 11:00:00 GMT", 0),
        ("Fri, 31 Dec 9999 23:59:59 GMT", 300),
        *((malformed, None) for malformed in ("", "-1", "nan", "soon", "Mon, 99 Mar 2026 12:00")),
    ],
    ids=lambda value: str(value)[:30],
)
def test_retry_after(asked, seconds):
    assert pause_asked({"Retry-After": asked, "Date": NOON}) == seconds


def test_a_date_with_no_clock_beside_it_is_read_by_ours():
    assert 150 < pause_asked({"Retry-After": in_seconds(200)}) <= 200


@pytest.mark.parametrize("way", SLOW_WAYS)
@pytest.mark.parametrize("has_tls", [False, True], ids=["http", "https"])
def test_a_slow_answer_is_hung_up_on_and_frees_its_slot(way, has_tls, tmp_path, monkeypatch):
    certificate = self_signed(tmp_path)
    monkeypatch.setenv("SSL_CERT_FILE", str(certificate[0]))
    with Peer(certificate if has_tls else None) as peer:
        peer.planned, peer.usual = [RELEASED, way], RELEASED
        link = link_to(peer, tmp_path, timeout_ms=700, concurrency=1)
        link.release("h")  # So that the slow answer comes on a connection that is used again.
        with pytest.raises(Unavailable, match=r"no answer in 0\.7 s"):
            link.release("h")
        until(lambda: peer.hung_up)
        assert link.release("h").state == "released"


def test_a_peer_that_reads_slowly_is_hung_up_on():
    def sip(listener):
        with suppress(OSError), listener.accept()[0] as link:
            while (data := link.recv(2**18)) and not is_over.wait(0.02):
                sips.append(len(data))

    is_over, sips = threading.Event(), []
    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=sip, args=[listener], daemon=True).start()
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        http = http_client(verify=True, timeout=600)
        with http, within(0.3), pytest.raises(httpx.TimeoutException):
            http.post(url, content=bytes(2**26))
        is_over.set()
    assert sum(sips) < 2**24


class Hanging:
    """Calls about "hangs" wait until the test lets them go."""

    def __init__(self):
        self.let_go, self.hung = threading.Event(), 0

    def release(self, id):
        if id == "hangs":
            self.hung += 1
            self.let_go.wait()
        return Entry(id, "released")


def answers(link, id):
    with suppress(Unavailable):
        return link.release(id)


@pytest.fixture
def hanging():
    yield (downstream := Hanging())
    downstream.let_go.set()


def link_of(build):
    return Link("shop", DownstreamSettings(tools=["seat"], timeout_ms=100, concurrency=1), build)


def test_a_class_that_hangs_loses_its_slot_after_three_timeouts(hanging):
    link, started = link_of(lambda: hanging), time.monotonic()
    until(lambda: not answers(link, "hangs") and hanging.hung)
    until(lambda: answers(link, "h"))
    assert time.monotonic() - started >= 0.3


def test_calls_that_hang_do_not_pile_up(hanging, monkeypatch):
    monkeypatch.setattr(slots, "HUNG_CALLS_MAX", 1)
    link = link_of(lambda: hanging)
    until(lambda: not answers(link, "hangs") and hanging.hung == 2)
    assert not any(answers(link, "h") for _ in range(6))
    hanging.let_go.set()
    until(lambda: answers(link, "h"))


def test_a_class_that_hangs_while_it_is_built_is_built_again(hanging):
    def build():
        if not hanging.hung:
            hanging.release("hangs")
        return hanging

    link = link_of(build)
    assert until(lambda: answers(link, "h")).state == "released"


def test_a_worker_keeps_a_pause_and_can_stop_during_one(scene, peer):
    write_settings(scene.home, "downstreams.shop", url=peer.url, tools=["seat"])
    peer.planned = [lambda _: busy(in_seconds(2), 429), busy(55)]
    scene.given(hold("h"), discard("h"))
    stop = threading.Event()
    with ThreadPoolExecutor() as pool:
        running = pool.submit(Worker(Home(scene.home), once=False).run, stop)
        try:
            until(lambda: any("55 s" in stuck.error for stuck in status_of(scene.home).stuck))
            time.sleep(0.3)
        finally:
            stop.set()
        running.result(30)
    first, second = peer.times
    assert second - first >= 1


def test_nobody_sleeps_through_a_long_pause(peer, tmp_path):
    peer.usual, link = busy(86_400), link_to(peer, tmp_path)
    with pytest.raises(Busy, match="300 s"):
        link.release("h")
    with pytest.raises(Busy):
        link.wait_turn()


def page(id, next):
    return 200, {"entries": [{"id": id, "state": "held"}], "next": next}, {}


@pytest.mark.parametrize(
    ("timeout_ms", "rest"),
    [(10_000, [page("b", None)]), (900, [page("a", "2"), page("b", None)])],
    ids=["goes on", "starts again"],
)
def test_a_list_outlasts_a_pause(peer, tmp_path, timeout_ms, rest):
    peer.planned = [page("a", "2"), busy(1, 429), *rest]
    settings = DownstreamSettings(tools=["seat"], url=peer.url, timeout_ms=timeout_ms)
    statement = from_downstream("shop", settings, Home(tmp_path), tmp_path)
    assert [json.loads(line)["id"] for line in statement.path.read_text().split()] == ["a", "b"]
    assert peer.times[2] - peer.times[1] >= 1


def test_a_list_of_endless_empty_pages_ends(peer, tmp_path):
    peer.usual = lambda _: (200, {"entries": [], "next": str(len(peer.requests))}, {})
    settings = DownstreamSettings(tools=["seat"], url=peer.url, timeout_ms=300)
    with pytest.raises(Unavailable, match="no answer"):
        from_downstream("shop", settings, Home(tmp_path), tmp_path)
    asked = len(peer.requests)
    time.sleep(0.5)
    assert len(peer.requests) <= asked + 1


def test_stripe_is_hung_up_on_and_given_its_pause(peer, tmp_path, monkeypatch):
    monkeypatch.setenv("STRIPE_SECRET_KEY", "sk_test_1")
    terms = {"class_name": "ledger.providers.stripe:Stripe", "options": {"url": peer.url}}
    settings = DownstreamSettings(tools=["seat"], timeout_ms=1_000, **terms)
    link = Link.configured("stripe", settings, Home(tmp_path))
    held = Hold("h", "seats", 1, "EUR", datetime.now(UTC))

    def fault():
        with pytest.raises(Unavailable) as raised:
            link.look_up("h", "pi_1", held)
        return raised.value

    peer.usual = "dripped body"
    until(lambda: fault() and peer.requests)
    until(lambda: peer.hung_up)
    for status in (503, 429):
        peer.usual = status, {"error": {"message": "later"}}, {"Retry-After": "40"}
        asked = len(peer.requests)
        assert (fault().seconds, len(peer.requests)) == (40, asked + 1)


def test_a_webhook_is_given_its_pause(scene, peer, monkeypatch):
    monkeypatch.setenv("ALERTS_SECRET", SECRET)
    write_settings(scene.home, "alerts", url=peer.url, secret_env="ALERTS_SECRET")
    scene.given(report_break("a"))
    peer.usual, clock = busy(200, 429), time.monotonic
    with closing(Sender(Home(scene.home), threading.Event())) as sender:
        for seconds_later, requests in ((0, 1), (100, 1), (201, 2)):
            monkeypatch.setattr(time, "monotonic", lambda ahead=seconds_later: clock() + ahead)
            with pytest.raises(Unavailable, match="429"):
                sender.send_due()
            assert len(peer.requests) == requests


@pytest.fixture
def remote(peer):
    with Ledger.open(peer.url, token="slt_any") as ledger:
        yield ledger


@pytest.mark.parametrize("way", SLOW_WAYS)
def test_our_client_gives_up_on_a_slow_server(peer, remote, way, monkeypatch):
    monkeypatch.setattr(client, "CALL_SECONDS", 0.5)
    peer.usual = way
    assert remote.apply(plan("p"))["code"] == "unavailable"
    until(lambda: peer.hung_up == 1)


def test_our_client_sends_the_same_again_when_its_connection_is_dropped(peer, remote):
    peer.planned, peer.usual = [APPLIED, "drop", APPLIED], "drop"
    assert [remote.apply(plan("p"))["ok"] for _ in range(3)] == [True, True, False]
    assert peer.requests == [peer.requests[0]] * 6


@pytest.mark.parametrize("status", [429, 503])
def test_our_client_waits_for_a_busy_server(peer, remote, status):
    peer.planned = [busy(1, status), APPLIED]
    assert remote.apply(plan("p"))["ok"]
    assert peer.times[1] - peer.times[0] >= 1


@pytest.mark.parametrize("answer", [busy(31), busy(31, 429), (*busy(0)[:2], {})])
def test_our_client_does_not_wait_out_an_outage(peer, remote, answer):
    peer.usual = answer
    assert (remote.apply(plan("p"))["code"], len(peer.requests)) == ("unavailable", 1)
