"""What makes two calls the same call."""

from typing import Any, Self

import msgspec

from speculation.tools import Tool
from speculation.values import encoded_in_part, is_same


class Call(msgspec.Struct, frozen=True, eq=False):
    tool: Tool
    arguments: dict[str, Any]
    # The tool's digest when the call was made, and the arguments as JSON.
    _spelling: tuple[str, bytes]

    @classmethod
    def of(cls, tool: Tool, arguments: dict[str, Any]) -> Self:
        return cls(tool, arguments, (tool.digest, encoded_in_part(arguments)))

    def __hash__(self) -> int:
        return hash(self._spelling)

    def __eq__(self, other: object) -> bool:
        """JSON alone will not do: it has one form for a date and its text, and for all secrets."""
        return (
            isinstance(other, Call)
            and self.tool is other.tool
            and self._spelling == other._spelling
            and all(is_same(value, other.arguments[name]) for name, value in self.arguments.items())
        )
