"""Calls to one downstream, within its limits, with its answers checked."""

import inspect
import math
import pkgutil
import sys
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from functools import partial
from itertools import islice
from typing import Self

import msgspec

from ledger.delivery.slots import Slots
from ledger.downstream import Busy, Call, Downstream, Entry, Guarantees, Hold, Refused, short_id
from ledger.errors import BadInput, Unavailable
from ledger.home import Home
from ledger.remote.deadlines import within
from ledger.remote.retry_after import PAUSE_SECONDS_MAX
from ledger.settings import DownstreamSettings
lazy from ledger.delivery.http import HttpDownstream

_ENTRIES_PER_CALL = 100
# No caller sleeps through more of a pause than this.
_WAIT_SECONDS_MAX = 60
# A call that is only slow keeps its slot, so that we do not add to a downstream's load.
_SLOT_TIMEOUTS = 3
_METHODS = ("place", "look_up", "release", "apply", "undo", "entries")


class Link:
    """Calls a downstream.

    Raises `Refused` for a definite no, and `Unavailable` for other faults.
    """

    def __init__(
        self,
        name: str,
        settings: DownstreamSettings,
        build: Callable[[], Downstream],
        kind: object = None,
    ) -> None:
        """`kind` is the downstream or its class, which may declare its `guarantees`."""
        if settings.short_ids and getattr(kind, "needs_whole_ids", False):
            raise BadInput("it reads the parts of our ids: unset short_ids")
        self.guarantees = guarantees_of(kind)
        if (ttl_ms := settings.provider_ttl_ms) is not None:
            self.guarantees = msgspec.structs.replace(
                self.guarantees, auto_expiry=False, provider_ttl_ms=ttl_ms
            )
        self.name = name
        self.settings = settings
        self.timeout_seconds = settings.timeout_ms / 1000
        self._slots = Slots(settings.concurrency, _SLOT_TIMEOUTS * self.timeout_seconds)
        self._building = Slots(1, _SLOT_TIMEOUTS * self.timeout_seconds)
        self._pace_lock = threading.Lock()
        self._next_turn = self._paused_until = 0.0
        self._is_ending = threading.Event()
        self._downstream: Downstream | None = None
        self._build = build

    @classmethod
    def configured(cls, name: str, settings: DownstreamSettings, home: Home) -> Self:
        try:
            return cls(name, settings, *_builder(settings, home))
        except BadInput as error:
            raise BadInput(f"downstream {name}: {error}") from None

    def wait_turn(self) -> None:
        """Wait for the rate limit, and for any pause that the downstream has asked for.

        This is apart from the calls, so no lease runs meanwhile. Raise `Busy` if the pause is long.
        """
        while True:
            if (pause := self._paused_until - time.monotonic()) > 0:
                if pause > _WAIT_SECONDS_MAX or self._is_ending.wait(pause):
                    raise Busy(math.ceil(pause))
                continue
            with self._pace_lock:
                turn = max(self._next_turn, time.monotonic())
                self._next_turn = turn + 1 / self.settings.calls_per_second
            time.sleep(max(turn - time.monotonic(), 0))
            if self._paused_until <= time.monotonic():
                return

    def stop_waiting(self) -> None:
        """Make callers that wait out a pause give up, so that a worker can stop."""
        self._is_ending.set()

    def place(self, hold: Hold) -> Entry:
        return self._entry_for(hold.id, self._call(lambda downstream: downstream.place(hold)))

    def look_up(self, id: str, ref: str | None = None, hold: Hold | None = None) -> Entry | None:
        key = self._key(id)
        try:
            entry = self._call(lambda downstream: _ask(downstream.look_up, key, ref=ref, hold=hold))
        except Refused as refusal:
            raise Unavailable(f"it refused a look-up: {refusal}") from None
        return None if entry is None else self._entry_for(key, entry)

    def release(self, id: str, ref: str | None = None, hold: Hold | None = None) -> Entry:
        answer = self._call(lambda downstream: _ask(downstream.release, id, ref=ref, hold=hold))
        return self._entry_for(id, answer)

    def send(self, call: Call, is_still_wanted: Callable[[], bool]) -> Entry | None:
        """Send an effect or an undo. Return None if it is no longer wanted once a slot is free."""
        undoes = call.undoes and self._key(call.undoes)
        sent = msgspec.structs.replace(call, id=self._key(call.id), undoes=undoes)

        def send(downstream: Downstream) -> Entry | None:
            if not is_still_wanted():
                return None
            return self._entry_for(sent.id, (downstream.undo if undoes else downstream.apply)(sent))

        return self._call(send)

    def entries(self) -> Iterator[Entry]:
        listing = self._call(lambda downstream: iter(downstream.entries()))
        while some := self._call(lambda _: list(islice(listing, _ENTRIES_PER_CALL))):
            yield from map(_checked, some)

    def _pause(self, seconds: float) -> None:
        with self._pace_lock:
            until = time.monotonic() + min(seconds, PAUSE_SECONDS_MAX)
            self._paused_until = max(self._paused_until, until)

    def _key(self, id: str) -> str:
        # Only the ledger's own names are shortened. The application places holds by their full ids.
        return short_id(id) if self.settings.short_ids and "/" in id else id

    def _entry_for(self, id: str, answer: object) -> Entry:
        entry = _checked(answer)
        if entry.id != id:
            raise Unavailable(f"asked about {id}, it answered about {entry.id}")
        return entry

    def _call[T](self, call: Callable[[Downstream], T]) -> T:
        # Our own HTTP calls end at the deadline. A class's cannot be stopped, so we stop waiting.
        deadline = time.monotonic() + self.timeout_seconds
        if (slot := self._slots.take(deadline)) is None:
            raise Unavailable(f"{self.settings.concurrency} earlier calls have still not returned")
        outcome: Future[T] = Future()

        def run() -> None:
            try:
                downstream = self._built(deadline)
                if (left := deadline - time.monotonic()) > 0:
                    with within(left):
                        outcome.set_result(call(downstream))
            except (Refused, Unavailable) as error:
                if isinstance(error, Busy):
                    self._pause(error.seconds)
                outcome.set_exception(error)
            except BaseException as error:
                if time.monotonic() < deadline:  # Or else the caller reports the timeout.
                    outcome.set_exception(Unavailable(f"{type(error).__name__}: {error}"))
            finally:
                self._slots.give_back(slot)

        threading.Thread(target=run, daemon=True).start()
        try:
            return outcome.result(deadline - time.monotonic())
        except TimeoutError:
            raise Unavailable(f"no answer in {self.timeout_seconds:g} s") from None

    def _built(self, deadline: float) -> Downstream:
        if self._downstream is None:
            if (turn := self._building.take(deadline)) is None:
                raise Unavailable("its class is still being built")
            try:
                if self._downstream is None:
                    self._downstream = self._build()
            finally:
                self._building.give_back(turn)
        return self._downstream


def guarantees_of(kind: object) -> Guarantees:
    declared = getattr(kind, "guarantees", None)
    return declared if isinstance(declared, Guarantees) else Guarantees()


def _ask[T](method: Callable[..., T], id: str, **known: object) -> T:
    """A downstream that keeps its own records needs only the id."""
    wanted = inspect.signature(method).parameters
    return method(id, **{name: known[name] for name in list(wanted)[1:] if name in known})


def _checked(answer: object) -> Entry:
    if not isinstance(answer, Entry):
        raise Unavailable(
            f"the downstream answered with {type(answer).__name__}: "
            "its methods must not be async, and must return a `ledger.downstream.Entry`"
        )
    try:
        return msgspec.json.decode(msgspec.json.encode(answer), type=Entry)
    except (TypeError, ValueError, msgspec.DecodeError) as error:
        raise Unavailable(f"its entry is malformed: {error}") from None


def _builder(settings: DownstreamSettings, home: Home) -> tuple[Callable[[], Downstream], object]:
    """Check the settings now, and return a function that gives the downstream, and its class.

    A class is built later, since building it may need the network.
    """
    if settings.url is not None:
        downstream = HttpDownstream(settings)
        return lambda: downstream, HttpDownstream
    if settings.class_name is None:
        raise BadInput("it has no `url` or `class`, so only its statements can be read")
    if str(home.path) not in sys.path:
        sys.path.append(str(home.path))
    try:
        kind = pkgutil.resolve_name(settings.class_name)
    except Exception as error:
        raise BadInput(f"cannot load {settings.class_name}: {error!r}") from None
    if missing := [name for name in _METHODS if not hasattr(kind, name)]:
        raise BadInput(f"{settings.class_name} lacks {', '.join(missing)}")
    return partial(kind, **settings.options), kind
