"""What a receiver has yet to be told."""

from collections.abc import Iterable

import msgspec

from ledger.errors import BrokenLog
from ledger.home import Home
from ledger.model import events
from ledger.reads import inspection, questions
from ledgerd import problems
from ledgerd.alerts import conditions
from ledgerd.alerts.conditions import Episode
from ledgerd.alerts.follower import AlertFollower, Step
from ledgerd.alerts.message import SHOWN_OF_EACH_KIND, Digest, Message
from ledgerd.problems import Problem
from ledgerd.status import Survey


def next_step(
    home: Home, follower: AlertFollower, survey: Survey, after: int | None, told: frozenset[Episode]
) -> Step:
    """With no position to go on from, the news is what is still open, and no history is read."""
    summary, digest = survey.summary, Digest()
    if after is None:
        _add_still_open(digest, survey)
        has_breaks = summary.last_break_position > 0
    else:
        pulled = follower.events_between(after, summary.position)
        has_breaks = _add_events(digest, (e for e in pulled if not e.imported), survey, told)
    current = conditions.conditions(survey)
    for episode, problem in current.items():
        if episode not in told:
            digest.add(problem)
    if has_breaks:
        _add_breaks(digest, home, max(after or 0, summary.last_imported_position), summary.position)
    told = frozenset(current.keys() | conditions.being_caught_up(told, survey))
    return _step(digest.message(summary.ledger_id, str(home.path)), summary.position, told)


def step_at_fault(
    home: Home, fault: BrokenLog, ledger_id: str | None, told: frozenset[Episode]
) -> Step:
    """A broken log stops the follower, just when someone most needs to know."""
    digest = Digest()
    episode, problem = conditions.broken_log(fault)
    if episode not in told:
        digest.add(problem)
    return _step(digest.message(ledger_id, str(home.path)), 0, told | {episode})


def _step(message: Message | None, position: int, told: frozenset[Episode]) -> Step:
    return Step(message.id if message else None, msgspec.json.encode(message), position, told)


def _add_still_open(digest: Digest, survey: Survey) -> None:
    summary, jobs = survey.summary, survey.settings.jobs
    for shut in summary.shut_tools:
        if shut.position > summary.last_imported_position:
            digest.add(problems.shut_tool(shut.tool, shut.violation))
    for name, run in summary.last_job_runs.items():
        is_live = run is not None and run.position > summary.last_imported_position
        if run and is_live and (failure := problems.failed_job(name, run.exit_status, jobs)):
            digest.add(failure)


def _add_events(
    digest: Digest, pulled: Iterable[events.Event], survey: Survey, told: frozenset[Episode]
) -> bool:
    """Return whether any found a break. Only the state knows which of those are still open."""
    has_breaks, reported = False, None
    told_missed = {each.subject for each in told if each.kind == "missed_job"}
    for event in pulled:
        match event:
            case events.BreakFound():
                has_breaks = True
            case events.ViolationReported():
                reported = event
            # A report against a tool that is already shut brings no new policy.
            case events.SpeculationPolicy() if reported and event.violation == reported.command:
                digest.add(problems.shut_tool(reported.tool, reported.command))
            case events.JobRan(job=name):
                if failure := problems.failed_job(name, event.exit_status, survey.settings.jobs):
                    digest.add(failure)
                if event.missed and name not in told_missed:
                    text = f"Job {name} missed {event.missed:,} of its times, and has since run."
                    digest.add(Problem("missed_job", name, text))
                told_missed.discard(name)
    return has_breaks


def _add_breaks(digest: Digest, home: Home, after: int, until: int) -> None:
    news = inspection.inspect(home, questions.break_news, after, until, SHOWN_OF_EACH_KIND)
    first = [Problem("break", each.key, f"Break {each.key}: {each.detail}") for each in news.first]
    digest.add_breaks(news.counts_by_kind, first)
