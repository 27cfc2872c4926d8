"""The folder that holds a ledger, and the names of its files."""

import os
from hashlib import sha256
from pathlib import Path

lazy import platformdirs


def is_url(text: str) -> bool:
    return text.startswith(("http://", "https://"))


class Home:
    """Given a server's URL, it is a folder in the user's cache. A staged one has no settings."""

    def __init__(self, path: str | os.PathLike[str], *, is_staged: bool = False) -> None:
        self.url = path if isinstance(path, str) and is_url(path) else None
        self.is_staged = is_staged
        if self.url is not None:
            name = sha256(os.fsencode(self.url)).hexdigest()[:32]
            path = platformdirs.user_cache_path("specledger") / f"server-{name}"
        self.path = Path(os.path.expanduser(path)).absolute()  # noqa: PTH111 (that one can raise)
        self.store = self.path / "ledger.sqlite"
        self.snapshot = self.path / "state.sqlite"
        self.signing_key = self.path / "signing.key"
        self.checkpoint = self.path / "last.checkpoint"
        self.settings = self.path / "specledger.toml"
        self.delivery_errors = self.path / "delivery.sqlite"
        self.reconciliation_faults = self.path / "reconcile.faults"
        self.audit_note = self.path / "last.audit"
        self.alerts = self.path / "alerts.sqlite"
        self.alerts_fault = self.path / "alerts.fault"
        self.tokens = self.path / "tokens.sqlite"
        self.habits = self.path / "habits.sqlite"
        self.statements = self.path / "statements"
        self.backlog = self.path / "backlog"
        self.bundles = self.path / "bundles"
        self.last_policy = self.path / "last.policy"
        self.jobs = self.path / "jobs"
        self.projections = self.path / "projections"

    def owns(self, file: Path) -> bool:
        """SQLite's side files start with the name of their own."""
        own = (p for p in vars(self).values() if isinstance(p, Path) and p != self.path)
        return os.path.realpath(file).startswith(tuple(map(os.path.realpath, own)))


def create_private(path: Path, content: bytes = b"") -> None:
    """Create a file that only its owner can read, unless it exists."""
    # Never open one that exists: closing it would drop this process's SQLite locks on it.
    try:
        descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
    except FileExistsError:
        return
    with os.fdopen(descriptor, "wb") as file:
        file.write(content)


def replace_private(path: Path, content: bytes) -> None:
    draft = path.with_name(f"{path.name}.{os.urandom(4).hex()}.draft")
    try:
        create_private(draft, content)
        publish(draft, path)
    finally:
        draft.unlink(missing_ok=True)


def publish(draft: Path, path: Path) -> None:
    """Put a finished file in place, so that a crash leaves all of it or none."""
    flush(draft)
    draft.replace(path)
    flush(path.parent)


def flush(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
