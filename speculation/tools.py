"""Tools as a branch sees them: each has a call that is safe to run early, and a normal call."""

import asyncio
import copy
import inspect
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from datetime import datetime, timedelta
from functools import partial
from typing import Any, ClassVar, NamedTuple

import msgspec

from ledger.delivery.link import Link
from ledger.errors import BadInput
from ledger.inputs.moments import Duration, milliseconds
from ledger.model.commands import PolicyEntry
from ledger.model.events import PublishedTool
from ledger.rules.policy import published
from speculation.commits import FunctionCommit, link_to
from speculation.errors import NotAllowed
from speculation.exact import exact_json
from speculation.logbook import LOGBOOK
from speculation.placing import Placement
from speculation.running import invoke, speculating
from speculation.values import as_json, descriptor_digest, is_same

READ_CLASSES = ("PURE_READ", "ISOLATED_COMPUTE")


class Grant(NamedTuple):
    """A live ticket, for one tool and one input."""

    id: str
    expires_at: datetime
    # For a hold: it records the downstream's own name for it.
    record_ref: Callable[[str], Awaitable[object]] = lambda _: asyncio.sleep(0)


class Work(msgspec.Struct, kw_only=True):
    """One call, which a branch runs either early or normally."""

    tool: Tool
    input: object
    early: Callable[[Grant], Awaitable[Any]]
    # None for a hold, which needs a ticket even then.
    normally: Callable[[], Awaitable[Any]] | None
    versions: Callable[[], Awaitable[Mapping[str, object]]] | None = None
    # What a promotion sends, and where.
    intent: dict[str, Any] | None = None
    link: Link | None = None
    hold: Placement | None = None
    # False where the caller would get the same output in any case, by a normal call.
    is_checked: bool = True
    is_screened: bool = True
    is_stored: bool = True
    reports_escape: bool = False
    # False for a step that is not one of the user's calls, such as a patch.
    is_counted: bool = True


class Tool:
    """A tool that a policy can name. Its digest covers its name, its kind and its descriptor."""

    kind: ClassVar[str]
    # The policy must give the tool one of these classes. The first is the default.
    classes: ClassVar[tuple[str, ...]]
    # False for a tool that a session must never guess, whatever the policy says.
    is_guessable = True
    # What its server says of it. That keeps it out of shadow, and the policy overrules it.
    claims_to_write = False

    def __init__(
        self,
        name: str,
        descriptor: object,
        *,
        returns: object = None,
        fresh_for: Duration | None = None,
    ) -> None:
        if not (isinstance(name, str) and name):
            raise BadInput(f"a tool's first argument is its name, like 'quote@1', not {name!r}")
        self.name = name
        self.returns = returns
        # Its entry as last seen or made, for when the ledger cannot be asked.
        self.last_entry: PublishedTool | None = None
        self.fresh_ms = None if fresh_for is None else milliseconds(fresh_for)
        self.describe(descriptor)

    def describe(self, descriptor: object) -> None:
        stated = as_json(descriptor, f"the descriptor of {self.name}")
        self.digest = descriptor_digest(
            {"name": self.name, "kind": self.kind, "descriptor": stated}
        )

    async def refresh(self) -> None:
        """Read the descriptor again, in a tool whose descriptor can change."""

    def policy(
        self,
        evidence: Mapping[str, str] | Sequence[Mapping[str, str]],
        *,
        max_ttl: Duration = timedelta(minutes=10),
        **fields: Any,
    ) -> dict[str, Any]:
        """An entry for `publish_policy`. `evidence` maps kinds to references."""
        if isinstance(evidence, Mapping) and evidence.keys() == {"kind", "ref"}:
            evidence = [evidence]  # One piece, as `qualify` prints it.
        elif isinstance(evidence, Mapping):
            evidence = [{"kind": kind, "ref": ref} for kind, ref in evidence.items()]
        entry = {
            "tool": self.name,
            "digest": self.digest,
            "class": self.classes[0],
            "traffic": 100,
            "max_ttl_ms": milliseconds(max_ttl),
            "evidence": list(evidence),
            **fields,
        }
        with suppress(msgspec.ValidationError):  # Publishing it says what is wrong.
            self.last_entry = published(msgspec.convert(entry, PolicyEntry))
        return entry

    def work(self, /, *arguments: Any, **keywords: Any) -> Work:
        raise BadInput(f"{self.name} is a {self.kind} tool, which `branch.call` cannot call")

    def named(self, /, *arguments: Any, **keywords: Any) -> dict[str, Any] | None:
        """A call's arguments by name, less any defaults. None if they do not fit the tool."""
        return dict(*arguments, **keywords)

    def normal_call(self, /, *arguments: Any, **keywords: Any) -> Callable[[], Awaitable[Any]]:
        normally = self.work(*arguments, **keywords).normally
        assert normally is not None
        return normally

    def contents(self, output: Any) -> object:
        """The part of an output that a model reads, and so may take its next arguments from."""
        return output

    async def __call__(self, /, *arguments: Any, **keywords: Any) -> Any:
        """Call the tool normally, with no ticket. Within `speculate`, the call is recorded."""
        if speculating():
            raise NotAllowed(f"{self.name} has no ticket here: use `branch.call`")
        work = self.work(*arguments, **keywords)
        assert work.normally is not None
        if (logbook := LOGBOOK.get(None)) is None or not logbook.is_open:
            return await work.normally()
        return await logbook.call(work.normally, self.name, self.digest, work.input)


class FunctionTool(Tool):
    """A tool that calls a function.

    `versions` takes the call's arguments, and returns the version of each resource that the call
    reads.
    """

    def __init__(
        self,
        name: str,
        function: Callable[..., Any],
        *,
        descriptor: object = None,
        versions: Callable[..., Any] | None = None,
        returns: object = None,
        fresh_for: Duration | None = None,
    ) -> None:
        self._function, self._versions = function, versions
        self._signature = inspect.signature(function)
        stated = (
            {"parameters": list(self._signature.parameters)} if descriptor is None else descriptor
        )
        super().__init__(name, stated, returns=returns, fresh_for=fresh_for)

    def work(self, /, *arguments: Any, **keywords: Any) -> Work:
        call = self._bound(self._function, arguments, keywords)
        return Work(
            tool=self,
            input=self._input(arguments, keywords),
            early=lambda _: call(),
            normally=call,
            versions=self._versions and self._bound(self._versions, arguments, keywords),
        )

    def named(self, /, *arguments: Any, **keywords: Any) -> dict[str, Any] | None:
        try:
            given = self._signature.bind(*arguments, **keywords).arguments
        except TypeError:
            return None
        named: dict[str, Any] = {}
        for name, value in given.items():
            parameter = self._signature.parameters[name]
            if parameter.kind is parameter.VAR_KEYWORD:
                if not named.keys().isdisjoint(value):
                    return None
                named |= value
            elif not is_same(value, parameter.default):
                named[name] = value
        return named

    def _input(self, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> dict[str, Any]:
        return dict(as_json(dict(self._pairs(arguments, keywords)), self._arguments_name))

    @property
    def _arguments_name(self) -> str:
        return f"the arguments of {self.name}"

    def _pairs(self, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> list[tuple[str, Any]]:
        pairs: list[tuple[str, Any]] = []
        for name, value in self._signature.bind(*arguments, **keywords).arguments.items():
            is_rest = self._signature.parameters[name].kind is inspect.Parameter.VAR_KEYWORD
            pairs += value.items() if is_rest else [(name, value)]
        return pairs

    def _bound(
        self, function: Callable[..., Any], arguments: tuple[Any, ...], keywords: dict[str, Any]
    ) -> Callable[[], Awaitable[Any]]:
        """Bind copies of the arguments, so that the function gets exactly the ticket's input."""
        try:
            return partial(invoke, function, *copy.deepcopy(arguments), **copy.deepcopy(keywords))
        except TypeError as error:
            raise BadInput(f"{self._arguments_name} must be plain data: {error}") from None


class ReadTool(FunctionTool):
    """A tool that changes nothing, so one function serves for both early and normal calls."""

    kind = "read"
    classes = READ_CLASSES

    def normal_call(self, /, *arguments: Any, **keywords: Any) -> Callable[[], Awaitable[Any]]:
        return partial(invoke, self._function, *arguments, **keywords)


class DryRunTool(FunctionTool):
    """A branch calls `preview`. `commit` gets the same arguments, once, if the branch wins."""

    kind = "dry_run"
    classes = ("DRY_RUN_VERIFIED",)

    def __init__(
        self,
        name: str,
        preview: Callable[..., Any],
        commit: Callable[..., Any],
        *,
        timeout: Duration = timedelta(seconds=30),
        **options: Any,
    ) -> None:
        if preview == commit:
            raise BadInput(f"the preview of {name} is its commit, so a loser would run it")
        super().__init__(name, preview, **options)
        self._commit, self._timeout = commit, timeout

    def work(self, /, *arguments: Any, **keywords: Any) -> Work:
        work = super().work(*arguments, **keywords)
        work.normally = self._bound(self._commit, arguments, keywords)
        work.intent = self._input(arguments, keywords)
        commit = FunctionCommit(work.normally, asyncio.get_running_loop())
        work.link = link_to(self.name, commit, self._timeout)
        return work

    def _input(self, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> dict[str, Any]:
        """This is also the intent, which must say exactly what `commit` is given."""
        pairs = self._pairs(arguments, keywords)
        if len(named := dict(pairs)) < len(pairs):
            raise BadInput(f"two of {self._arguments_name} have the same name")
        return exact_json(named, self._arguments_name)


def name_of(function: object) -> str:
    """What the log calls a function that is not a tool."""
    while isinstance(function, partial):
        function = function.func
    return str(getattr(function, "__name__", None) or type(function).__name__)
