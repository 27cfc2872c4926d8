"""The list of commands in `--help`."""

from typing import Any

from typer.core import TyperGroup

# Each command is listed under the job that it serves.
JOBS = {
    "Get started": ("demo", "init", "status"),
    "Record": ("policy", "apply", "import", "expire", "erase"),
    "Deliver and release": ("worker", "holds", "effects", "downstream"),
    "Reconcile": ("reconcile", "breaks", "compensate", "proposals", "statement"),
    "Audit and ask": ("audit", "show", "history", "report", "query", "settle"),
    "Give evidence": ("key", "checkpoint", "prove", "export", "verify"),
    "Build agents": ("mcp", "learn", "sandbox", "stats"),
    "Roll out a tool": ("qualify", "faults", "simulate", "gate", "rollout"),
    "Run the service": (
        "serve",
        "alerts",
        "token",
        "relay",
        "project",
        "rebuild",
        "backup",
        "restore",
    ),
}


class CommandGroup(TyperGroup):
    """Gives each command's first sentence whole, where Typer would cut it to fit the line."""

    def sections(self) -> dict[str, tuple[str, ...]]:
        return {"Commands": tuple(self.commands)}

    def format_commands(self, ctx: Any, formatter: Any) -> None:
        width = max(map(len, self.commands))
        for title, names in self.sections().items():
            with formatter.section(title):
                formatter.write_dl([(name.ljust(width), self._summary(name)) for name in names])

    def _summary(self, name: str) -> str:
        first_line = (self.commands[name].help or "").partition("\n")[0]
        return first_line.partition(". ")[0].removesuffix(".") + "."


class CommandsByJob(CommandGroup):
    def sections(self) -> dict[str, tuple[str, ...]]:
        return JOBS
