"""Removing the bundles that no effect will use, such as those of an agent that crashed.

The ledger's home has a link to each bundle, named by its ticket, since a journal can be anywhere.
"""

from contextlib import suppress
from pathlib import Path

from ledger import Ledger
from ledger.errors import Code, Refusal, SpecledgerError
from ledger.home import Home, flush
from ledger.reads import lookups
from speculation.patches.pack import draft_of


def register(home: Home, ticket: str, bundle: Path) -> Path:
    """Call this before the bundle is written. It returns the link."""
    home.bundles.mkdir(mode=0o700, parents=True, exist_ok=True)
    (link := home.bundles / ticket).symlink_to(bundle)
    flush(home.bundles)
    return link


def remove(link: Path) -> None:
    with suppress(FileNotFoundError):
        bundle = link.readlink()
        if bundle.parent.name == "bundles":  # A stray link must not cost anyone a file.
            draft_of(bundle).unlink(missing_ok=True)
            bundle.unlink(missing_ok=True)
        link.unlink()


def sweep(ledger: Ledger) -> list[Path]:
    """Return the bundles that may be unneeded, but that could not be judged or removed."""
    stuck = []
    for link in filter(Path.is_symlink, ledger.home.bundles.glob("*")):
        try:
            if not _is_needed(ledger, link.name):
                remove(link)
        except OSError, SpecledgerError:
            stuck.append(link.resolve())
    return stuck


def _is_needed(ledger: Ledger, ticket: str) -> bool:
    try:
        standing = ledger.look_up(lookups.ticket, ticket=ticket)
        if standing.effect is None:
            return not (standing.is_dropped or standing.state in ("DISCARDED", "EXPIRED"))
        if ledger.look_up(lookups.effect, effect=standing.effect).state in ("applied", "failed"):
            return False
        return ledger.intent(standing.effect) is not None
    except Refusal as refusal:
        if refusal.code in (Code.NOT_FOUND, Code.ERASED):
            return False
        raise
