"""Shutting tools off. It asks only the store, so it is quick and needs no broker."""

import msgspec

from ledger import Ledger, lookups
from ledger.errors import Code, Refusal, Unavailable
from ledger.typed import new_id


class Halted(msgspec.Struct):
    tool: str
    violation: str


def halt(ledger: Ledger, name: str | None, reason: str) -> list[Halted]:
    """With no name, every tool."""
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
    for result in results:
        if result.get("code") == Code.UNAVAILABLE:
            raise Unavailable(f"{result['message']}. Halt again.")
        if not result["ok"]:
            raise Refusal(Code(result["code"]), result["message"])
    return [Halted(tool.tool, result["id"]) for tool, result in zip(tools, results, strict=True)]
