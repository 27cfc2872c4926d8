"""Spans, through OpenTelemetry's own SDK."""

import asyncio
import subprocess
import sys

import pytest
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from ledger import Ledger
from scenario import cli, rows
from speculation import ReadTool, ToolSession, speculate

pytestmark = pytest.mark.anyio


@pytest.fixture
def spans(monkeypatch):
    provider, exporter = TracerProvider(), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    # Setting it through the API would be for good.
    monkeypatch.setattr(trace, "_TRACER_PROVIDER", provider)
    return exporter.get_finished_spans


@pytest.fixture
def traced(home):
    tool = ReadTool("look", lambda key: {"secret-a-": 1, "secret-b-": 2}[key])
    with Ledger.open(home) as ledger:
        ledger.publish_policy([tool.policy({"test": "ours"})])
        yield ledger, tool


def outline(spans):
    return sorted((span.name, span.attributes.get("specledger.outcome", "")) for span in spans())


async def test_a_speculation_is_one_trace_that_show_names(home, traced, spans):
    ledger, tool = traced
    async with speculate(ledger, run="trip", principal="user") as spec:
        good, _ = (spec.branch(n, lambda b, k: b.call(tool, f"secret-{k}-"), n) for n in "az")
        await spec.ready()
        receipt = await spec.promote(good)
    assert outline(spans) == [
        ("specledger.call", "raised"),
        ("specledger.call", "returned"),
        ("specledger.promotion", "promoted"),
        ("specledger.speculation", "hit"),
    ]
    [trace_id] = {f"{span.context.trace_id:032x}" for span in spans()}
    assert trace_id in cli(home, "show", receipt.id).stdout
    assert receipt.tickets[0] in {span.attributes.get("specledger.ticket") for span in spans()}
    assert not any("secret" in span.to_json() for span in spans())
    assert not trace.get_current_span().get_span_context().is_valid


async def test_a_guess_has_its_ticket_and_outcome(home, traced, spans):
    ledger, tool = traced
    with trace.get_tracer("agent").start_as_current_span("turn", end_on_exit=False) as turn:
        async with ToolSession(ledger, run="chat", principal="user", tools=[tool]) as tools:
            tools.prefetch(tool, "secret-a-")
            tools.prefetch(tool, "secret-b-")
            while len(spans()) < 2:
                await asyncio.sleep(0.01)
            await tools.call(tool, "secret-a-")
            await tools.call(len, "")
    guesses = [span.attributes for span in spans() if span.name == "specledger.guess"]
    assert {(g["specledger.ticket"], g["specledger.outcome"].upper()) for g in guesses} == set(
        rows(home, "SELECT ticket, state FROM tickets")
    )
    assert {("specledger.call", "promoted"), ("specledger.call", "returned")} < set(outline(spans))
    assert {span.context.trace_id for span in spans()} == {turn.context.trace_id}
    assert f"{turn.context.trace_id:032x}" in cli(home, "show", "chat").stdout


def test_with_no_sdk_nothing_is_imported_or_recorded(home):
    script = """
import asyncio, sys
from ledger import Ledger
from speculation import ToolSession

async def main(ledger):
    async with ToolSession(ledger, run="chat", principal="user") as tools:
        await tools.call(len, "")

with Ledger.open(sys.argv[1]) as ledger:
    asyncio.run(main(ledger))
assert not [name for name in sys.modules if name.startswith("opentelemetry")]
"""
    subprocess.run([sys.executable, "-c", script, home], check=True)
    assert rows(home, "FROM traces") == []
