"""Opening the cache, caught up with its source."""

import errno
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import NoReturn

from ledger.complaints import Complaints
from ledger.errors import Unavailable
from ledger.home import Home
from ledger.log.source import Source
from projections.cache.location import cache_folders
from projections.cache.projector import Depth, Progress, Projector, no_progress
from projections.cache.segments import SegmentCache

_FOLLOW_SECONDS = 1


def project(source: Source, home: Home | None, depth: Depth, progress: Progress) -> int:
    """Bring the cache up to date, and return the position that it has reached."""
    with projected(source, home, depth, progress) as (projector, _):
        return projector.position


def follow(source: Source, home: Home | None) -> NoReturn:
    seen, complaints = None, Complaints()
    while True:
        try:
            if (end := source.end()) != seen:
                project(source, home, "new", no_progress)
            seen = end
            complaints.note(None)
        except Unavailable as error:
            complaints.note(error)
        time.sleep(_FOLLOW_SECONDS)


@contextmanager
def projected(
    source: Source, home: Home | None, depth: Depth, progress: Progress
) -> Iterator[tuple[Projector, Path]]:
    """Also gives a scratch folder. Only `verify` survives a broken log."""
    with ExitStack() as resources:
        try:
            scratch = Path(resources.enter_context(tempfile.TemporaryDirectory("-specledger")))
            for folder in cache_folders(source.name, home, scratch):
                cache = resources.enter_context(closing(SegmentCache(folder)))
                projector = Projector(source, cache, progress)
                try:
                    projector.catch_up(depth)
                    break
                except OSError as error:
                    # A full disk is just when people need to read the ledger.
                    if error.errno not in (errno.ENOSPC, errno.EDQUOT) or scratch in folder.parents:
                        raise
        except OSError as error:
            raise Unavailable(f"cannot write the projections: {error}") from error
        if projector.fault is not None and depth != "verify":
            raise projector.fault
        yield projector, scratch
