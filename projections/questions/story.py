"""The story of any id: which events belong to it, and what the views then say."""

from collections.abc import Iterable
from contextlib import closing
from datetime import UTC, datetime
from typing import Any

import msgspec

from ledger.errors import Code, Refusal
from ledger.home import Home
from ledger.log.source import Source
from ledger.model.ids import conversation_of, foreign_id, is_guess
from projections.books import AsOf, Books
from projections.cache.catching_up import projected
from projections.cache.index import OF_RUN, Key, Role
from projections.cache.projector import Progress, no_progress
from projections.database import explaining_faults
from projections.questions.excerpt import Excerpt, Row, revision_key, subjects_of

# What a command's id names, by its main event. Any other is just a receipt.
_KINDS = {
    "speculationTicket": "ticket",
    "holdTicket": "hold",
    "branchDecided": "decision",
    "promotionReceipt": "promotion",
    "violationReported": "violation",
    "speculationPolicy": "policy",
    "callStarted": "call",
    "undosProposed": "proposal",
    "commandRefused": "refusal",
}
# These can end any number of tickets, whose own stories would bury theirs.
_SWEEPING = (
    "ledgerRestored",
    "violationReported",
    "speculationPolicy",
    "clockReset",
    "erasureOrdered",
)
_HOUSEKEEPING = ("ledgerOpened", "schemaPublished")
_COMMON = {
    "type", "position", "at", "actor", "command", "ends_command", "imported", "is_main",
    "schema_version",
}  # fmt: skip
_ISSUES = ("speculationTicket", "holdTicket")
_STARTS = (*_ISSUES, "callStarted")


class Story(msgspec.Struct):
    """Each list holds rows of the view of that name. `history` also has each event's `fields`."""

    id: str
    kinds: list[str]
    position: int
    tickets: list[Row]
    holds: list[Row]
    decisions: list[Row]
    promotions: list[Row]
    effects: list[Row]
    breaks: list[Row]
    policy_tools: list[Row]
    history: list[Row]
    calls: list[Row]
    traces: list[Row]
    # For a tool session's run: its calls and guesses, in order. It is no view.
    conversation: list[Row]


def story_of(
    source: Source, home: Home | None, id: str, as_of: AsOf = None, progress: Progress = no_progress
) -> Story:
    with projected(source, home, "new", progress) as (projector, scratch), explaining_faults():
        position, time = projector.position, datetime.now(UTC)
        if as_of is not None:
            with closing(Books(projector, scratch, as_of)) as books:
                position, time = books.position, books.time()
        with closing(Excerpt(projector, position, scratch)) as excerpt:
            gathering = _Gathering(excerpt, id)
            if not gathering.rows:
                when = "" if as_of is None else f" as of event {position}"
                raise Refusal(Code.NOT_FOUND, f"nothing in the log is named {id}{when}")
            return _tell(excerpt, id, gathering, position, time)


class _Gathering:
    def __init__(self, excerpt: Excerpt, id: str) -> None:
        self._excerpt = excerpt
        self.rows: dict[int, Row] = {}
        self._followed: set[str] = set()
        roles = (Role.MAIN, Role.CONSEQUENCE, Role.SUBJECT, Role.RUN, Role.TRACE)
        named = self._keep(excerpt.find([Key(role, id) for role in roles]))
        if not named:  # It may be a downstream's name for something of ours, or of its own.
            theirs = [Key(Role.REF, id), Key(Role.SUBJECT, foreign_id(id))]
            named = self._keep(excerpt.find(theirs))
        self.kinds = list(dict.fromkeys(filter(None, (_kind(row, id) for row in named))))
        of_runs = [row for row in named if _is_of_run(row, id)] + self._traced(named, id)
        self.is_conversation = not is_guess(id) and any(map(_is_of_session, of_runs))
        self._follow(self._subjects(named, id) | self._started_in(of_runs))
        self._add_context()

    def _subjects(self, named: list[Row], id: str) -> set[str]:
        """The tickets, effects and breaks whose whole stories are part of this one."""
        own = [row for row in named if row["command"] == id]
        main = next((row for row in own if row["is_main"]), {"type": None})
        if main["type"] in _SWEEPING:
            withheld = (row for row in own if row["type"] == "effectWithheld")
            subjects = {row["effect"] for row in withheld}
        else:
            subjects = {name for row in own for name in subjects_of(row)}
        if {"effect", "undo"}.intersection(self.kinds):
            subjects.add(id)
        subjects |= {name for row in named if row.get("ref") == id for name in subjects_of(row)}
        subjects |= {row["key"] for row in named if row["type"] == "breakFound"}
        if main["type"] == "branchDecided":
            issues = (r for r in self._excerpt.find([revision_key(main)]) if r["type"] in _ISSUES)
            subjects |= {row["ticket"] for row in issues if row["branch"] == main["branch"]}
        if main["type"] == "promotionReceipt":  # What its branch went on to do with no tickets.
            of_revision = self._excerpt.find([revision_key(main)])
            subjects |= {row["command"] for row in of_revision if _is_direct(row)}
        return subjects

    def _traced(self, named: list[Row], id: str) -> list[Row]:
        """A trace's links, and what tool sessions did for their runs."""
        links = [row for row in named if row.get("trace_id") == id]
        of_runs = self._excerpt.find({Key(Role.RUN, row["run"]) for row in links})
        return links + self._keep(filter(_is_of_session, of_runs))

    def _started_in(self, of_runs: list[Row]) -> set[str]:
        revisions = {revision_key(row) for row in of_runs if row["type"] in OF_RUN}
        found = self._keep(self._excerpt.find(revisions))
        return {row["command"] for row in found if row["type"] in _STARTS}

    def _follow(self, subjects: set[str]) -> None:
        while subjects := subjects - self._followed:
            self._followed |= subjects
            found = self._keep(self._excerpt.find([Key(Role.SUBJECT, s) for s in subjects]))
            # A refusal may name other things too, which are no part of this story.
            subjects = {name for row in found if "subjects" not in row for name in subjects_of(row)}

    def _add_context(self) -> None:
        """Each ticket's plan, policy and decisions, and the commands that caused its events."""
        rows = list(self.rows.values())
        revisions = {revision_key(row) for row in rows if "revision" in row}
        causes = {Key(Role.MAIN, row["command"]) for row in rows if not row["is_main"]}
        issues = (row for row in rows if row["type"] in _ISSUES)
        policies = {Key(Role.POLICY, str(row["policy_generation"])) for row in issues}
        found = self._excerpt.find(revisions | causes | policies)
        # A rival's issue alone would show as a ticket that never moved.
        self._keep(row for row in found if row["type"] not in _STARTS)
        # A guess belongs to the traces of its conversation.
        parents = {conversation_of(row["run"]) for row in rows if is_guess(row.get("run") or "")}
        found = self._excerpt.find([Key(Role.RUN, run) for run in parents])
        self._keep(row for row in found if "trace_id" in row and row["run"] in parents)

    def _keep(self, rows: Iterable[Row]) -> list[Row]:
        kept = [row for row in rows if row["type"] not in _HOUSEKEEPING]
        self.rows.update((row["position"], row) for row in kept)
        return kept


def _is_direct(row: Row) -> bool:
    return row["type"] == "callStarted" or bool(row.get("direct"))


def _is_of_run(row: Row, id: str) -> bool:
    return (run := row.get("run")) is not None and id in (run, conversation_of(run))


def _is_of_session(row: Row) -> bool:
    is_observed = row["type"] == "speculationObserved" and row["kind"] == "session"
    return is_observed or is_guess(row["run"])


def _kind(row: Row, id: str) -> str | None:
    if row["type"] in OF_RUN and _is_of_run(row, id):
        return "run"
    if row.get("trace_id") == id:
        return "trace"
    if row["type"] == "breakFound" and row["key"] == id:
        return "break"
    if (
        row["type"] == "breakFound"
        and row["ticket"] is None
        and row["subject"] in (id, foreign_id(id))
    ):
        return "a downstream's id"
    if row["type"].endswith("Queued") and row["effect"] == id:
        return "undo" if "undoes" in row else "effect"
    if row.get("ref") == id and row["command"] != id:
        return "reference"
    if row["command"] == id and (row["is_main"] or "expired_at" in row):
        return _KINDS.get(row["type"], "receipt")
    return None


def _tell(excerpt: Excerpt, id: str, gathering: _Gathering, position: int, time: datetime) -> Story:
    excerpt.show_only(gathering.rows.values())

    def view(name: str) -> list[Row]:
        return list(excerpt.select(f"FROM {name} ORDER BY position"))

    history = view("history")
    for row in history:
        row["fields"] = _own_fields(gathering.rows[row["position"]])
    views = map(view, ("tickets", "holds", "decisions", "promotions", "effects"))
    tickets, holds, decisions, promotions, effects = views
    breaks = list(excerpt.rows("breaks_list", source=None, closed_too=True, now=time))
    policy = list(excerpt.rows("story_policy", id=id))
    conversation = list(excerpt.rows("story_conversation")) if gathering.is_conversation else []
    return Story(
        id, gathering.kinds, position, tickets, holds, decisions, promotions, effects, breaks,
        policy, history, view("calls"), view("traces"), conversation,
    )  # fmt: skip


def _own_fields(row: Row) -> dict[str, Any]:
    return {name: value for name, value in row.items() if name not in _COMMON}
