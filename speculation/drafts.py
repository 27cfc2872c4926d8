"""A first policy for an MCP server's tools."""

import asyncio
from typing import Any, NamedTuple

from ledger.model.text import plain
from speculation.mcp import connect

_DESCRIPTION_LENGTH_MAX = 200
_HEADING = """\
# Every tool is FORBIDDEN until it has evidence of kind `test`, `interception` or `contract`.
# What a server says of its own tools is kept as an `annotation`, and counts for nothing.
# Publishing replaces the whole policy, so add these entries to the rest of yours.
"""


class Drafted(NamedTuple):
    entry: dict[str, Any]
    description: str


def draft_policy(name: str, server: object, headers: dict[str, str] | None = None) -> list[Drafted]:
    async def draft() -> list[Drafted]:
        async with connect(name, server, headers=headers) as tools:
            return [
                Drafted(
                    {**tool.policy(_claims(tool.descriptor)), "class": "FORBIDDEN"},
                    tool.descriptor.get("description") or "",
                )
                for tool in tools.values()
            ]

    return asyncio.run(draft())


def as_toml(tools: list[Drafted]) -> str:
    sections = [_HEADING]
    for entry, description in tools:
        comment = plain(" ".join(description.split())[:_DESCRIPTION_LENGTH_MAX])
        fields = "".join(f"{name} = {_toml(value)}\n" for name, value in entry.items())
        sections.append(f"# {comment}".rstrip() + f"\n[[tools]]\n{fields}")
    return "\n".join(sections)


def _claims(descriptor: dict[str, Any]) -> dict[str, str]:
    hints = (descriptor.get("annotations") or {}).items()
    claimed = ", ".join(name for name, value in hints if value is True)
    return {"annotation": claimed} if claimed else {}


def _toml(value: object) -> str:
    match value:
        case str():
            escaped = (
                c if c.isprintable() and c not in '"\\' else f"\\U{ord(c):08x}" for c in value
            )
            return f'"{"".join(escaped)}"'
        case list():
            return f"[{', '.join(map(_toml, value))}]"
        case dict():
            return f"{{ {', '.join(f'{name} = {_toml(item)}' for name, item in value.items())} }}"
    return str(value)
