"""The folder that holds a ledger, and the names of its files."""

import os
from pathlib import Path

from ledger.errors import BadInput, Unavailable


class Home:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(os.path.expanduser(path)).absolute()  # noqa: PTH111 (that one can raise)
        self.store = self.path / "ledger.sqlite"
        self.snapshot = self.path / "state.sqlite"
        self.signing_key = self.path / "signing.key"
        self.checkpoint = self.path / "last.checkpoint"
        self.settings = self.path / "specledger.toml"
        self.delivery_errors = self.path / "delivery.sqlite"
        self.jobs = self.path / "jobs"
        self.projections = self.path / "projections"

    def owns(self, file: Path) -> bool:
        """SQLite's side files start with the name of their own."""
        own = (path for path in vars(self).values() if path is not self.path)
        return os.path.realpath(file).startswith(tuple(map(os.path.realpath, own)))

    def has_ledger(self) -> bool:
        try:
            return self.store.is_file()
        except OSError as error:
            raise Unavailable(f"cannot look into {self.path}: {error.strerror}") from error

    def require_ledger(self) -> None:
        if not self.has_ledger():
            raise BadInput(
                f"there is no ledger in {self.path}: check --home, or run `specledger init`"
            )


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
