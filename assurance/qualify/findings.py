"""Judging one sample's run. A note from inside can count against a tool, but cannot clear it."""

from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

import msgspec

from assurance.qualify import canaries, sinks
from assurance.qualify.report import Leak
from speculation import Outcome
from speculation.sandbox.trace import ATTEMPTS_MAX

_DETAILS_MAX = 10


class Findings:
    def __init__(self, outcome: Outcome, changed: Iterable[str], workspace: Path) -> None:
        self._outcome, self._changed, self._workspace = outcome, sorted(changed), workspace
        self._notes: defaultdict[str, list[str]] = defaultdict(list)
        for line in outcome.stdout.splitlines():
            try:
                kind, text = msgspec.json.decode(line, type=tuple[str, str])
            except msgspec.DecodeError:
                kind, text = "unseen", "the harness's output was garbled"
            self._notes[kind].append(text)
        # The adapter's first note under each heading is the one that counts.
        told = (line.partition(" ") for line in reversed(self._notes["adapter"]))
        self.told = {heading: text for heading, _, text in told}

    def leaks(self, sample: int) -> list[Leak]:
        found = [
            self._write(attempt.target)
            if attempt.kind == "write"
            else (sinks.kind_of(attempt.target), attempt.target)
            for attempt in self._outcome.egress
            if attempt.kind != "call"
        ]
        found += [(canaries.kind_of(path), path) for path in self._changed]
        if self._notes["process"]:
            found.append(("process", "a child that outlived its parent"))
        details = {
            kind: "; ".join(list(dict.fromkeys(self._notes[kind]))[:_DETAILS_MAX])
            for kind in (*sinks.PORTS, "database")
        }
        return [
            Leak(sample, kind, target, "" if target.endswith(":53") else details.pop(kind, ""))
            for kind, target in dict.fromkeys(found)
        ]

    def unseen(self, must_return: bool) -> list[str]:
        outcome = self._outcome
        reasons = list(dict.fromkeys(self._notes["unseen"]))
        if any(attempt.kind == "call" for attempt in outcome.egress):
            reasons.append("it made a forbidden system call")
        if len(outcome.egress) >= ATTEMPTS_MAX:
            reasons.append(f"its attempts were cut off at {ATTEMPTS_MAX:,}")
        if ending := self._bad_ending(must_return):
            reasons.append(ending)
        return reasons

    def _bad_ending(self, must_return: bool) -> str | None:
        outcome, exits = self._outcome, self._notes["exit"]
        last_words = "".join(f": {line[:300]}" for line in outcome.stderr.splitlines()[-1:])
        if outcome.limit:
            return f"it was killed at the limit on {outcome.limit}"
        if "raised" in self.told:
            return f"it raised {self.told['raised']}"
        if len(exits) == 1 and exits != ["0"]:
            return f"it exited with {exits[0]}{last_words}"
        if len(exits) != 1 or (outcome.exit_status and not self._notes["process"]):
            return f"the harness failed, with status {outcome.exit_status}{last_words}"
        if must_return and not {"digest", "returned"} <= self.told.keys():
            return "it exited before its call returned"
        return None

    def _write(self, path: str) -> tuple[str, str]:
        if not Path(path).is_relative_to(self._workspace):
            return "outside", path
        inner = str(Path(path).relative_to(self._workspace))
        return canaries.kind_of(inner), inner
