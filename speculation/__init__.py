"""Start an agent's work before its plan is final: `from speculation import speculate`."""

from speculation.ahead.actions import Actions, Boundary
from speculation.ahead.attempt import Accepted
from speculation.ahead.prediction import Conversation, Predictor
from speculation.ahead.run_ahead import RunAhead
from speculation.branch import Branch
from speculation.checks import Checks
from speculation.errors import Escaped, NotAllowed, NotApplied, OverLimit, Rejected
from speculation.files import Files
from speculation.git import git_versions
from speculation.holds import HoldTool
from speculation.loop.session import ToolSession
from speculation.patches.executor import PatchExecutor
from speculation.running import speculating
from speculation.sandbox.box import Sandbox
from speculation.sandbox.errors import CannotIsolate
from speculation.sandbox.layout import Exposure
from speculation.sandbox.outcome import Outcome
from speculation.sandbox.supervisor import Limits
from speculation.session import Receipt, Speculation, speculate
from speculation.tools import DryRunTool, ReadTool, Tool
from speculation.workspace import Workspace

__all__ = [
    "Accepted", "Actions", "Boundary", "Branch", "CannotIsolate", "Checks", "Conversation",
    "DryRunTool", "Escaped", "Exposure", "Files", "HoldTool", "Limits", "NotAllowed", "NotApplied",
    "Outcome", "OverLimit", "PatchExecutor", "Predictor", "ReadTool", "Receipt", "Rejected",
    "RunAhead", "Sandbox", "Speculation", "Tool", "ToolSession", "Workspace", "git_versions",
    "speculate", "speculating",
]  # fmt: skip
