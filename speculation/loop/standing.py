"""What the policy lets a session do with a tool."""

from enum import Enum, auto

from ledger.model.events import PublishedTool
from ledger.rules.candidates import in_rollout
from ledger.rules.guards import entry_for
from speculation.tickets import Issuer
from speculation.tools import READ_CLASSES, ReadTool, Tool


class Standing(Enum):
    ALLOWED = auto()
    # Its guesses are scored, and never run.
    SHADOW = auto()
    BARRED = auto()


def standing_of(tool: Tool, issuer: Issuer) -> Standing:
    if tool.classes != READ_CLASSES or not tool.is_guessable:
        return Standing.BARRED
    entry = _entry(tool, issuer)
    if entry and (entry.tool_class not in READ_CLASSES or entry.needs_approval):
        return Standing.BARRED
    if entry and entry.digest == tool.digest:
        return Standing.ALLOWED if in_rollout(issuer.plan["run"], entry) else Standing.SHADOW
    return Standing.BARRED if tool.claims_to_write else Standing.SHADOW


def may_write(tool: Tool, issuer: Issuer) -> bool:
    """The application vouches for a `ReadTool`, unless the policy says otherwise.

    Only the policy can vouch for a tool of a framework or a server.
    """
    entry = _entry(tool, issuer)
    if tool.classes != READ_CLASSES or (entry and entry.tool_class not in READ_CLASSES):
        return True
    return not (isinstance(tool, ReadTool) or (entry and entry.digest == tool.digest))


def _entry(tool: Tool, issuer: Issuer) -> PublishedTool | None:
    return entry_for(issuer.policy, tool.name, tool.digest)
