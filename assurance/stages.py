"""Where each tool stands in its rollout, by the log."""

from collections.abc import Iterator
from datetime import UTC, datetime
from importlib.resources import files
from typing import Any, Literal

import msgspec

from ledger.errors import Code, Refusal
from projections.books import Books
from speculation.tickets import UNREPORTED_ESCAPE

# A verdict that lacks one of these is no pass.
CHECKS = [
    "unselected_writes", "unknown_egress", "expired_generation", "final_decision", "hold_equation",
    "outstanding_after_expiry", "still_held", "audit", "interleavings", "p95_latency",
]  # fmt: skip


class Stage(msgspec.Struct):
    tool: str
    digest: str
    tool_class: str
    traffic: int
    # The position of the policy that put the tool on these terms.
    since: int
    shut_by: str | None
    gate: str | None
    verdict: Literal["none", "failed", "stale", "passed"]


def answer(books: Books, question: str, **parameters: object) -> Iterator[dict[str, Any]]:
    sql = files("assurance").joinpath(f"sql/{question}.sql").read_text(encoding="utf-8")
    return books.select(sql, parameters)


def stages(books: Books) -> list[Stage]:
    if books.fault is not None:
        raise books.fault
    terms = {"now": datetime.now(UTC), "checks": CHECKS, "escape": UNREPORTED_ESCAPE}
    return [Stage(**row) for row in answer(books, "stages", **terms)]


def allowed_stage(among: list[Stage], name: str) -> Stage:
    """`name` is an alias or a digest."""
    for stage in among:
        if name in (stage.tool, stage.digest):
            if stage.tool_class == "FORBIDDEN":
                raise Refusal(Code.FORBIDDEN_TOOL, f"{stage.tool} is FORBIDDEN")
            return stage
    raise Refusal(Code.NOT_FOUND, f"the policy in force has no tool {name}")
