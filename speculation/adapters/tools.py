"""A framework's tool, as a session and a policy see it."""

import asyncio
import copy
import inspect
import json
import logging
from annotationlib import Format
from collections.abc import Awaitable, Callable, Mapping
from typing import Any

from speculation.adapters.tripwire import Tripwire
from speculation.errors import NotAllowed
from speculation.tools import READ_CLASSES, Tool, Work
from speculation.values import is_same

type Guessing = Callable[[dict[str, Any], Tripwire], Awaitable[Any]]

_PROSE = ("description", "examples", "title")
_SCHEMAS_BY_NAME = ("properties", "patternProperties", "$defs", "definitions")
_VALUES = ("const", "default", "enum")

_logger = logging.getLogger("specledger")


class FrameworkTool(Tool):
    """Its digest covers its name and its arguments' schema, less the wording."""

    kind = "framework"
    classes = READ_CLASSES
    is_guessable = False

    def __init__(self, name: str, schema: Mapping[str, Any], function: object = None) -> None:
        self._defaults = _defaults_of(function, schema)
        required = set(schema.get("required", ()))
        self._required = required - self._defaults.keys()
        # A strict schema requires even these, so a guess spells them out as the model does.
        self._implied = {name: self._defaults[name] for name in required - self._required}
        self._guessing: Guessing | None = None
        self._tripped: set[str] = set()
        # As text, since canonical JSON has no form for a 64-bit bound.
        super().__init__(name, json.dumps(_without_prose(schema), sort_keys=True, default=repr))

    def guess_by(self, guessing: Guessing | None, tripped: set[str]) -> None:
        """`tripped` has the digests of the tools that have been found to depend on their run."""
        self._guessing, self._tripped = guessing, tripped
        self.is_guessable = guessing is not None and self.digest not in tripped

    def recalled(self, contents: object) -> object:
        """`contents`, from the form that the framework's history has it in."""
        return contents

    def named(self, /, *arguments: Any, **keywords: Any) -> dict[str, Any] | None:
        fits = not arguments and self._required <= keywords.keys()
        return self.less_defaults(keywords) if fits else None

    def less_defaults(self, arguments: dict[str, Any]) -> dict[str, Any]:
        return {
            name: value
            for name, value in arguments.items()
            if not (name in self._defaults and is_same(value, self._defaults[name]))
        }

    def work(self, /, *arguments: Any, **keywords: Any) -> Work:
        if self._guessing is None:
            raise NotAllowed(f"only its framework can call {self.name}")
        return Work(tool=self, input=keywords, early=lambda _: self._guess(keywords), normally=None)

    async def _guess(self, arguments: dict[str, Any]) -> Any:
        wire = Tripwire()
        if not (self.is_guessable and self._guessing):
            raise NotAllowed(f"{self.name} was withdrawn while its guess waited")
        try:
            return await self._guessing(copy.deepcopy(self._implied | arguments), wire)
        finally:
            if wire.cause is not None:
                _logger.info("%s is not guessed, since it uses %s", self.name, wire.cause)
                self._tripped.add(self.digest)
                self.is_guessable = False
                raise NotAllowed(f"a guess cannot use {wire.cause}")


async def on_loop(loop: asyncio.AbstractEventLoop, call: Callable[[], Awaitable[Any]]) -> Any:
    """An async tool runs on its agent's loop, which its clients and locks are bound to."""

    async def contained() -> Any:
        try:
            return await call()
        except SystemExit as error:  # It would stop the agent's loop.
            raise NotAllowed("a guess cannot end the program") from error

    return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(contained(), loop))


def _defaults_of(function: object, schema: Mapping[str, Any]) -> dict[str, object]:
    """The arguments that are the same whether they are spelled out or omitted.

    A schema's default is only a claim, and validation may convert a value that is spelled out.
    """
    if not inspect.isfunction(function):
        return {}
    signature = inspect.signature(function, annotation_format=Format.FORWARDREF)
    stated = schema.get("properties", {})
    return {
        name: each.default
        for name, each in signature.parameters.items()
        if isinstance(stated.get(name), Mapping)
        and is_same(stated[name].get("default"), each.default)
        and (each.default is None or _has_type_of_default(each))
    }


def _has_type_of_default(parameter: inspect.Parameter) -> bool:
    kind = type(parameter.default)
    return parameter.annotation in (kind, kind.__name__)


def _without_prose(schema: object) -> object:
    if isinstance(schema, list):
        return [_without_prose(each) for each in schema]
    if not isinstance(schema, Mapping):
        return schema
    kept: dict[str, object] = {}
    for keyword, value in schema.items():
        if keyword in _SCHEMAS_BY_NAME and isinstance(value, Mapping):
            kept[keyword] = {name: _without_prose(each) for name, each in value.items()}
        elif keyword not in _PROSE:
            kept[keyword] = value if keyword in _VALUES else _without_prose(value)
    return kept
