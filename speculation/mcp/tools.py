"""What the client and the proxy agree on about a server's tool: its alias, digest and contents."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from ledger.errors import SpecledgerError
from speculation.mcp.messages import Fields, as_list, as_object, well_formed
from speculation.tools import READ_CLASSES, Tool

# Published digests cover these fields and no others, so the lists must not grow.
_TOOL_FIELDS = (
    "name", "title", "description", "inputSchema", "outputSchema", "execution", "icons",
    "annotations", "_meta",
)  # fmt: skip
_ICON_FIELDS = ("src", "mimeType", "sizes", "theme")
_HINTS = ("readOnlyHint", "destructiveHint", "idempotentHint", "openWorldHint")
# The SDK reads these as booleans.
_TRUTH = {
    **dict.fromkeys(("1", "1.0", "on", "t", "true", "y", "yes"), True),
    **dict.fromkeys(("0", "0.0", "off", "f", "false", "n", "no"), False),
}


class McpToolError(SpecledgerError):
    """The server said that the call failed."""


class ServerTool(Tool):
    """Only the policy can class it as a read: the server's own annotations are no evidence."""

    kind = "mcp"
    classes = READ_CLASSES

    def __init__(self, server: str, descriptor: Fields) -> None:
        self.own_name: str = descriptor["name"]
        super().__init__(f"{server}.{self.own_name}", descriptor)

    def describe(self, descriptor: Any) -> None:
        """The descriptor is None once the server no longer lists the tool."""
        super().describe(descriptor)
        self.descriptor = descriptor
        hints = as_object(as_object(descriptor).get("annotations"))
        self.claims_to_read = hints.get("readOnlyHint") is True
        self.claims_to_write = (
            hints.get("readOnlyHint") is False or hints.get("destructiveHint") is True
        )
        self.is_guessable = descriptor is not None

    def named(
        self, arguments: Mapping[str, Any] | None = None, /, **keywords: Any
    ) -> dict[str, Any] | None:
        named = {**(arguments or {}), **keywords}
        schema = as_object(as_object(self.descriptor).get("inputSchema"))
        if any(str(name) not in named for name in as_list(schema.get("required"))):
            return None
        is_closed = schema.get("additionalProperties") is False and (
            "patternProperties" not in schema
        )
        if is_closed and named.keys() - as_object(schema.get("properties")).keys():
            return None
        return named


def descriptor_of(listed: Fields) -> Fields:
    """The part of a listed tool that its digest covers, as the Python SDK reads it."""
    descriptor = _only(well_formed(listed), _TOOL_FIELDS)
    if isinstance(annotations := descriptor.get("annotations"), dict):
        hints = _only(annotations, _HINTS).items()
        descriptor["annotations"] = _only(annotations, ["title"]) | {
            name: _TRUTH.get(str(hint).lower(), hint) for name, hint in hints
        }
    if isinstance(execution := descriptor.get("execution"), dict):
        descriptor["execution"] = _only(execution, ["taskSupport"])
    if isinstance(icons := descriptor.get("icons"), list):
        descriptor["icons"] = [_only(as_object(icon), _ICON_FIELDS) for icon in icons]
    return descriptor


def contents_of(result: Fields) -> object:
    """What a model can take its next arguments from."""
    if (structured := result.get("structuredContent")) is not None:
        return structured
    texts = list(_texts_in(as_list(result.get("content"))))
    return texts[0] if len(texts) == 1 else texts


def _texts_in(blocks: list[Any]) -> Iterator[str]:
    for block in blocks:
        match block:
            case {"text": str(text)} | {"uri": str(text)} | {"resource": {"text": str(text)}}:
                yield text


def _only(fields: Fields, names: Iterable[str]) -> Fields:
    return {name: fields[name] for name in names if name in fields}
