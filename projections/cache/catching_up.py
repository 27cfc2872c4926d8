"""Opening the cache, caught up with its source."""

import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import NoReturn

from ledger.complaints import Complaints
from ledger.errors import Unavailable
from ledger.home import Home
from ledger.log.source import Source
from projections.cache.location import cache_folders, scratch_folder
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
    with scratch_folder() as scratch:
        cache = SegmentCache(cache_folders(source.name, home, scratch))
        with closing(Projector(source, cache, progress)) as projector:
            projector.catch_up(depth)
            if projector.fault is not None and depth != "verify":
                raise projector.fault
            yield projector, scratch
