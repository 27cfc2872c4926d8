"""Shutting tools off. It asks only the store, so it is quick and needs no broker."""

import msgspec

from ledger import Ledger
from ledger.errors import Code, Refusal
from ledger.model.ids import new_id
from ledger.model.results import require_answers, require_ok
from ledger.reads import lookups


class Halted(msgspec.Struct):
    tool: str
    violation: str


def halt(ledger: Ledger, name: str | None, reason: str) -> list[Halted]:
    """Halt the tool whose alias or digest is `name`, or with no name, every tool."""
    listed = ledger.look_up(lookups.policy).tools_by_digest.values()
    tools = [tool for tool in listed if name in (None, tool.tool, tool.digest)]
    if name is None:
        tools = [tool for tool in tools if tool.tool_class != "FORBIDDEN"]
    elif not tools:
        raise Refusal(Code.NOT_FOUND, f"the policy in force has no tool {name}")
    report = {"op": "report_violation", "kind": "halt", "detail": reason, "forbid_all": not name}
    results = ledger.apply_many(
        {**report, "id": new_id("halt"), "tool_digest": tool.digest} for tool in tools
    )
    require_answers(results)
    pairs = zip(tools, results, strict=True)
    return [Halted(tool.tool, require_ok(result)["id"]) for tool, result in pairs]
