"""OpenTelemetry spans. Until the application sets up an SDK, nothing is imported or made."""

import sys
from asyncio import CancelledError
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

lazy from opentelemetry import trace


class Span:
    """Its attributes are names and outcomes: never arguments, outputs or an error's words."""

    def __init__(self, name: str, **attributes: str | int | None) -> None:
        self._span = None
        if _is_set_up():
            self._span = trace.get_tracer("specledger").start_span(f"specledger.{name}")
            self.note(**attributes)

    def note(self, **attributes: str | int | list[str] | None) -> None:
        if self._span is not None:
            given = {name: value for name, value in attributes.items() if value is not None}
            self._span.set_attributes({f"specledger.{name}": given[name] for name in given})

    @contextmanager
    def current(self) -> Iterator[None]:
        """Spans that start within this block are its children."""
        if self._span is None:
            yield
            return
        with trace.use_span(self._span, record_exception=False, set_status_on_exception=False):
            yield

    def current_if_no_other(self) -> AbstractContextManager[None]:
        return nullcontext() if self._span is None or current_trace() else self.current()

    def end(self, **attributes: str | None) -> None:
        if self._span is not None:
            self.note(**attributes)
            self._span.end()
            self._span = None

    def fail(self, error: BaseException) -> None:
        if isinstance(error, CancelledError):
            self.end(outcome="cancelled")
        elif self._span is not None:
            self._span.set_status(trace.StatusCode.ERROR)
            self._span.set_attribute("error.type", type(error).__name__)
            self.end(outcome="raised")


@contextmanager
def span(name: str, **attributes: str | int | None) -> Iterator[Span]:
    started = Span(name, **attributes)
    try:
        with started.current():
            yield started
    except BaseException as error:
        started.fail(error)
        raise
    started.end()


def current_trace() -> str | None:
    if not _is_set_up():
        return None
    context = trace.get_current_span().get_span_context()
    return f"{context.trace_id:032x}" if context.is_valid else None


def _is_set_up() -> bool:
    return "opentelemetry.trace" in sys.modules and not isinstance(
        trace.get_tracer_provider(), trace.ProxyTracerProvider | trace.NoOpTracerProvider
    )
