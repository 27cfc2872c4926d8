"""What one call of the SDK's `Runner` can tell of itself. Hooks have no public way to ask."""

import asyncio
import weakref
from collections import defaultdict
from collections.abc import Awaitable, Callable
from typing import Any

from agents import get_current_trace
from agents.run_internal.agent_tool_configuration import _current_run
from agents.run_internal.guardrails import _input_guardrail_tool_gate

from speculation.adapters.handover import Handover

type Performing = Callable[[Callable[[], Awaitable[Any]]], Awaitable[Any]]

_runners: weakref.WeakKeyDictionary[object, Runner] = weakref.WeakKeyDictionary()


def current_runner() -> Runner | None:
    owner = _current_run.get()
    if owner is None or owner.closed:
        return None
    return _runners.setdefault(lease := next(iter(owner.resolutions.values())), Runner(lease))


class Runner:
    def __init__(self, lease: object) -> None:
        # No hook tells of an error or an interruption, but the SDK drops this however a run ends.
        self._lease = weakref.ref(lease)
        self._gate = _input_guardrail_tool_gate.get()
        state = self._gate and self._gate.run_state
        group = getattr(get_current_trace(), "group_id", None)
        self.conversation: str | None = group or (state._conversation_id if state else None)
        self._expected: defaultdict[tuple[object, str], list[Performing]] = defaultdict(list)
        self._watched: defaultdict[tuple[int, str | None], list[Handover]] = defaultdict(list)

    def at_end(self, then: Callable[[], object]) -> None:
        weakref.finalize(self._lease(), then)

    def once_input_has_passed(self, then: Callable[[], object]) -> None:
        """Input guardrails run beside the model's first turn. A sub-agent also has its parents'."""
        gate = self._gate
        while gate is not None:
            check = gate.task
            if check is not None and not check.done():
                check.add_done_callback(lambda _: self.once_input_has_passed(then))
                return
            if gate.rejection or (check and (check.cancelled() or check.exception())):
                return
            gate = gate.awaited_parent or gate.enclosing
        then()

    def expect(self, interceptor: object, arguments: str, perform: Performing) -> None:
        self._expected[interceptor, arguments].append(perform)

    def claim(self, interceptor: object, arguments: str) -> Performing | None:
        expected = self._expected.get((interceptor, arguments))
        return expected.pop(0) if expected else None

    async def watch(self, tool: object, call_id: str | None, handover: Handover) -> None:
        """For a call that cannot be wrapped, and is known only by the hooks on either side."""
        self._watched[id(tool), call_id].append(handover)
        await asyncio.wrap_future(handover.verdict)

    def end_watched_call(self, tool: object, call_id: str | None, output: object) -> None:
        if watched := self._watched.get((id(tool), call_id)):
            watched.pop(0).returned(output)

    def end_watched_calls(self) -> None:
        """No hook tells of a call that failed."""
        for watched in self._watched.values():
            for handover in watched:
                handover.abandon()
        self._watched.clear()
        self._expected.clear()
