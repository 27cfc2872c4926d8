"""A tool may read context variables, such as the tenant, which are then part of its call."""

import re
from contextvars import Context, copy_context

from speculation.values import is_same

# Ours, and those of tracing, logging and event loops, which change with every call.
_INCIDENTAL = re.compile(
    r"^(specledger|pydantic_ai\.)|structlog|loguru|logging|callback|run_tree|runnable|"
    r"(?<![a-z])(trac(e|ing)|span)|^_?(current|isolation|run|durable_replay)_scope$|"
    r"^(current_context|current_async_library_cvar|decimal_context|warnings_context)$",
    re.I,
)
_FRAMEWORKS = (
    "agents", "langchain", "langchain_core", "langgraph", "pydantic_ai", "pydantic_graph",
    "speculation",
)  # fmt: skip
_UNSET = object()


def is_like_now(earlier: Context) -> bool:
    now = copy_context()
    telling = (each for each in {*earlier, *now} if not _INCIDENTAL.search(each.name))
    pairs = ((earlier.get(each, _UNSET), now.get(each, _UNSET)) for each in telling)
    return all(
        then is since or is_same(then, since) or _is_a_frameworks(then) or _is_a_frameworks(since)
        for then, since in pairs
    )


def _is_a_frameworks(value: object) -> bool:
    return type(value).__module__.partition(".")[0] in _FRAMEWORKS
