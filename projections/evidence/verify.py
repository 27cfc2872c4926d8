"""Whether a log is whole: its chain, its tree, its checkpoints, its topic and the cache of it."""

from collections.abc import Iterator, Sequence
from contextlib import closing

import msgspec

from ledger.errors import BadEvidence, BrokenLog
from ledger.home import Home
from ledger.log import catalog
from ledger.log.chain import event_hash
from ledger.log.source import START, Page, Source
from ledger.proofs.notes import VerifierKey, to_base64
from projections.cache.location import cache_folders, scratch_folder
from projections.cache.projector import Progress, no_progress
from projections.cache.segments import SegmentCache
from projections.cache.tree import Growth, Tree, grow
from projections.evidence.cache_check import CacheCheck
from projections.evidence.checkpoints import ROTATION, Lodged, keys_at, last_checkpoint
from projections.evidence.faults import Fault, first_to_last


class LogVerification(msgspec.Struct):
    ok: bool
    # How many events are sound as far as the chain can tell, and their root.
    position: int
    root: str
    # How many of them a checkpoint vouches for, and how many the topic has too.
    signed: int
    relayed: int | None
    findings: list[Fault]


def verify(
    source: Source,
    home: Home | None,
    *,
    lodged: Sequence[Lodged] = (),
    key: VerifierKey | None = None,
    topic: Source | None = None,
    progress: Progress = no_progress,
) -> LogVerification:
    """It changes nothing, not even the cache, which may be the only witness of what was there."""
    # Whatever the log is held to is looked at first, so that a writer cannot make it seem short.
    own = None if home is None else last_checkpoint(home)
    copy = None if topic is None else _Copy(topic)
    faults: list[Fault] = []
    rotations = _Rotations()
    with (
        scratch_folder() as scratch,
        closing(SegmentCache(cache_folders(source.name, home, scratch))) as cache,
    ):
        cached = CacheCheck(cache)
        tree = _read(source, [rotations, cached, *filter(None, [copy])], faults, progress)
        is_whole = not faults
        faults += cached.finish(tree, is_whole)
    if copy is not None:
        faults += copy.finish(tree.size, is_whole)
    signed = 0
    if is_whole and (lodged or own or key):
        try:
            keys = keys_at(source, tree, rotations.positions)
        except BrokenLog as fault:
            faults.append(Fault("broken_log", fault.position, fault.message))
        else:
            if key not in (None, *keys):
                faults.append(Fault("wrong_key", 1, f"the log has the key {keys[-1]}, not {key}"))
            # Anyone who can write to the store can add a key, so one that is given stands alone.
            signed = _check_signed(tree, lodged, keys if key is None else [key], faults)
            signed = max(signed, _check_signed(tree, [own] if own else [], keys, faults))
    relayed = None if copy is None else copy.agreed
    root = to_base64(tree.subtree(0, tree.size))
    return LogVerification(not faults, tree.size, root, signed, relayed, first_to_last(faults))


class _Rotations:
    """It stops at an event of an unknown schema, which may be a rotation too."""

    def __init__(self) -> None:
        self.positions: list[int] = []
        self._reached = 0

    def feed(self, page: Page) -> None:
        numbered = enumerate(page, self._reached + 1)
        self.positions += (n for n, (_, data) in numbered if catalog.type_at(data, n) == ROTATION)
        self._reached += len(page)


class _Copy:
    """The topic, read in step with the store."""

    def __init__(self, topic: Source) -> None:
        self.agreed = 0
        self._name = topic.name
        self._faults: list[Fault] = []
        self._events = self._read(topic, topic.end() - 1)

    def feed(self, page: Page) -> None:
        for (_, ours), theirs in zip(page, self._events, strict=False):
            if ours != theirs:
                self._fail(self.agreed + 1, f"has another event {self.agreed + 1} than the store")
                self._events = iter(())
                return
            self.agreed += 1

    def finish(self, size: int, is_whole: bool) -> list[Fault]:
        if is_whole and next(self._events, None) is not None:
            self._fail(size + 1, f"goes on after event {size}, where the store ends")
        return self._faults

    def _read(self, topic: Source, last_offset: int) -> Iterator[bytes]:
        try:
            yield from (data for page in topic.read(START, last_offset) for _, data in page)
        except BrokenLog as fault:
            self._fail(fault.position, f"is broken: {fault}")

    def _fail(self, position: int, problem: str) -> None:
        self._faults.append(Fault("topic_differs", position, f"{self._name} {problem}"))


def _read(
    source: Source,
    checks: Sequence[CacheCheck | _Copy | _Rotations],
    faults: list[Fault],
    progress: Progress,
) -> Tree:
    growth, last, total = Growth([], []), START, source.end()
    try:
        for page in source.read(START):
            tiles, tail = grow(growth.tail, last.position, page)
            growth = Growth(growth.tiles + tiles, tail)
            offset, data = page[-1]
            last = last._replace(
                position=last.position + len(page), hash=event_hash(data), offset=offset
            )
            for check in checks:
                check.feed(page)
            progress(last.position, total)
        if last.position:
            catalog.decode(data, last.position)  # No later event vouches for this one.
    except BrokenLog as fault:
        faults.append(Fault("broken_log", fault.position, fault.message))
    return Tree(source, growth, last)


def _check_signed(
    tree: Tree, checkpoints: Sequence[Lodged], keys: list[VerifierKey], faults: list[Fault]
) -> int:
    """Returns the size of the largest checkpoint that holds."""
    sizes = [0]
    for checkpoint in checkpoints:
        try:
            sizes.append(checkpoint.require_extended(tree, keys).size)
        except BadEvidence as fault:
            faults.append(Fault("checkpoint_differs", fault.position, fault.message))
    return max(sizes)
