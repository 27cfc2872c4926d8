"""What Prometheus scrapes."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple, get_args

from prometheus_client import generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from ledger.errors import Code
from ledger.log.chain import header_of
from ledger.model.instants import SECOND
from ledger.reads import questions
from ledgerd.problems import Kind
from ledgerd.service import Service

_RECORDED_CODES = list(Code)[list(Code).index(Code.UNAVAILABLE) + 1 :]


class _Collected(NamedTuple):
    metrics: list[Metric]

    def collect(self) -> Iterable[Metric]:
        return self.metrics


def exposition(
    service: Service, responses: Mapping[int, int], ledger_metrics: list[Metric] | None
) -> bytes:
    """`ledger_metrics` is None if the store could not be read. No old figure stands in for them."""
    is_readable = ledger_metrics is not None
    own = _of_server(service, responses, is_readable)
    return generate_latest(_Collected([*own, *(ledger_metrics or ())]))


def _of_server(
    service: Service, responses: Mapping[int, int], is_readable: bool
) -> Iterator[Metric]:
    yield _gauge("store_readable", "Whether this scrape could read the ledger.", is_readable)
    is_writable = service.readiness.fault is None
    yield _gauge("store_writable", "Whether commands can be recorded.", is_writable)
    loops = [loop.status() for loop in service.loops]
    yield _by("loop", "loop_up", "Whether it is working.", {each.name: each.ok for each in loops})
    restarts = {each.name: each.restarts for each in loops}
    yield _by("loop", "loop_restarts", "How often it has died.", restarts, is_counter=True)
    answers = {str(code): count for code, count in responses.items()}
    yield _by("status", "http_responses", "This server's answers.", answers, is_counter=True)


def of_ledger(service: Service) -> Iterator[Metric]:
    status = service.status()
    yield _gauge("events", "Events in the log.", status.position)
    yield _by("term", "holds", "The terms of the hold equation.", status.holds)
    yield _gauge("unverified_holds", "Releases asked for, and not confirmed.", status.unverified)
    yield _gauge("live_tickets", "Tickets that have not ended.", status.live_tickets)
    yield _by("state", "effects", "Effects and undos.", status.effects)
    # A counter that first appears at 1 shows no increase, so the first refusal would be missed.
    refusals = {code.value: 0 for code in _RECORDED_CODES} | status.refusals
    yield _by("code", "refusals", "Recorded refusals.", refusals, is_counter=True)
    yield _gauge("open_breaks", "Breaks that are open, and not accepted.", status.breaks["open"])
    yield _gauge(
        "outbox_oldest_seconds", "The age of what has waited longest.", _oldest_seconds(service)
    )
    failing = dict.fromkeys(service.downstreams, 0) | Counter(e.downstream for e in status.stuck)
    yield _by("downstream", "failing_deliveries", "Those whose last try failed.", failing)
    lag = "Events that it has yet to take."
    yield _gauge("projection_lag_events", lag, max(status.position - service.projected, 0))
    if service.relayed is not None:
        yield _gauge("relay_lag_events", lag, max(status.position - service.relayed, 0))
    jobs = {job.job: job.state not in ("failed", "missed") for job in status.jobs}
    yield _by("job_name", "job_ok", "Whether it ran when due, and exited with 0.", jobs)
    problems = dict.fromkeys(get_args(Kind.__value__), 0) | Counter(
        each.kind for each in status.problems
    )
    yield _by("kind", "problems", "What needs a person, as `status` lists it.", problems)


def _oldest_seconds(service: Service) -> float:
    position, now = service.ledger.ask(questions.oldest_waiting)
    events = [] if position is None else service.log.events(position - 1, 1)
    return (
        max((now - header.at) / SECOND for header in map(header_of, events) if header)
        if events
        else 0
    )


def _gauge(name: str, help: str, value: float) -> Metric:
    return GaugeMetricFamily(f"specledger_{name}", help, value)


def _by(
    label: str, name: str, help: str, values: Mapping[str, float], is_counter: bool = False
) -> Metric:
    kind = CounterMetricFamily if is_counter else GaugeMetricFamily
    family = kind(f"specledger_{name}", help, labels=[label])
    for key, value in values.items():
        family.add_metric([key], value)
    return family
