"""Letting a tool speculate on more runs, one gated step at a time."""

import shlex
from typing import Any

import msgspec

from assurance.stages import Stage, allowed_stage, answer, stages
from ledger import Ledger
from ledger.errors import Code, Refusal
from ledger.reads import lookups
from ledger.reads.inspection import as_published
from ledger.stores.stored_log import StoredLog
from projections.books import Books, open_books

# Percentages of runs. A tool that can only read starts wider.
_READ_STEPS = (10, 50, 100)
_OTHER_STEPS = (1, 10, 50, 100)
_NO_GATE = {
    "none": "it has had no gate at this stage",
    "failed": "its last gate failed",
    "stale": "its gate is over a day old, or a violation or a break has come since",
}
_COMMANDS = {
    "release": "holds release --reason REASON -- {id}",
    "confirm": "holds confirm --ref REF -- {id}",
    "resume": "effects resume --reason REASON -- {id}",
    "resume or cancel": "effects resume --reason REASON -- {id}  # or: effects cancel",
    "compensate": "compensate --reason REASON -- {id}",
    "compensate again": "compensate --reason REASON {amount}-- {id}",
    "compensate what was taken": "compensate --reason REASON --amount AMOUNT -- {id}",
    "refund by hand": "breaks accept --until DATE --reason REASON -- {id}  # once it is refunded",
    "compensate break": "compensate --reason REASON --break {id}",
    "review": "show -- {id}",
    "deliver": "worker --once  # or, once done by hand: effects confirm --ref REF -- {id}",
}


class Standing(msgspec.Struct):
    tool: str
    digest: str
    tool_class: str = msgspec.field(name="class")
    stage: str
    traffic: int
    gate: str
    # The traffic that `advance` would give the tool, and the reason that it would refuse.
    next: int | None
    blocked_by: str | None


class Advanced(msgspec.Struct):
    tool: str
    traffic: int
    gate: str | None
    generation: int


def status(books: Books) -> list[Standing]:
    found = stages(books)
    return [_standing(stage, found) for stage in found]


def advance(ledger: Ledger, name: str) -> Advanced:
    """Give the tool its next step of traffic. Like any new policy, this discards live tickets."""
    # Read the policy first, so that ours is refused if another is published meanwhile.
    policy = ledger.look_up(lookups.policy)
    with open_books(StoredLog(ledger.home), ledger.home) as books:
        found = stages(books)
    stage = allowed_stage(found, name)
    standing = _standing(stage, found)
    if standing.next is None or standing.blocked_by:
        why = standing.blocked_by or "it has all the traffic"
        raise Refusal(Code.INSUFFICIENT_EVIDENCE, f"{stage.tool} cannot advance: {why}")
    tools = [
        as_published(tool) | ({"traffic": standing.next} if digest == stage.digest else {})
        for digest, tool in policy.tools_by_digest.items()
    ]
    published = ledger.publish_policy(tools, expected_generation=policy.generation)
    return Advanced(stage.tool, standing.next, stage.gate, published.generation)


def clean_up(books: Books) -> list[dict[str, Any]]:
    """The holds to release, the effects to resume, cancel or undo, and the calls to review."""
    rows = list(answer(books, "clean_up"))
    for row in rows:
        amount = "" if row["amount"] is None else f"--amount {row['amount']} "
        words = _COMMANDS[row["action"]].format(id=shlex.quote(row["id"]), amount=amount)
        row["command"] = f"specledger {words}"
    return rows


def _standing(stage: Stage, everyone: list[Stage]) -> Standing:
    steps = _READ_STEPS if stage.tool_class == "PURE_READ" else _OTHER_STEPS
    wider = next((step for step in steps if step > stage.traffic), None)
    name = "shadow" if stage.traffic == 0 else f"{stage.traffic}%"
    obstacle = None if wider is None else _obstacle(stage, everyone)
    if stage.tool_class == "FORBIDDEN":
        name, wider = "halted" if stage.shut_by else "forbidden", None
        obstacle = stage.shut_by and (
            f"its entry needs its class back, traffic = 0 and reinstate = [{stage.shut_by!r}]"
        )
    return Standing(
        stage.tool, stage.digest, stage.tool_class, name, stage.traffic, stage.verdict, wider,
        obstacle,
    )  # fmt: skip


def _obstacle(stage: Stage, everyone: list[Stage]) -> str | None:
    if stage.traffic == 0 and stage.tool_class != "PURE_READ":
        for other in everyone:
            if other.tool_class == "PURE_READ" and other.traffic == 0:
                return f"read tools go first, and {other.tool} is in shadow: advance or forbid it"
            if other.tool_class not in ("PURE_READ", "FORBIDDEN") and other.traffic == 1:
                return f"one tool is tried at a time, and {other.tool} is at 1%"
    return _NO_GATE.get(stage.verdict)
