"""A transaction's plan, and its record in the journal, from which it can be reversed."""

from collections.abc import Iterable
from pathlib import Path

import msgspec

from speculation.file_metadata import Attributes, Metadata
from speculation.file_state import FOLDER, Version, digest_of
from speculation.patches.pack import Content, chunks_of, content_in, index_of, write_pack
from speculation.patches.patch import Step

_RECORD = "record"
# Earlier releases wrote this list of steps, and each old content in a file named by its number.
_EARLIER_PLAN = "plan.json"


class State(msgspec.Struct, omit_defaults=True):
    """All that is known of a path, on one side of a move."""

    version: Version
    metadata: Metadata | None = None
    twin: str | None = None
    # For a new folder with no metadata.
    mode: int | None = None
    # These two come from the workspace, and never from a patch.
    owner: tuple[int, int] | None = None
    labels: Attributes = ()


class Move(msgspec.Struct):
    path: str
    before: State
    after: State

    @property
    def removes_folder(self) -> bool:
        return self.before.version == FOLDER and self.after.version != FOLDER


class _Index(msgspec.Struct):
    moves: list[Move]
    sizes: dict[str, int]


def move_for(step: Step) -> Move:
    after = State(step.after, step.metadata_after, step.twin, step.mode)
    return Move(step.path, State(step.before, step.metadata_before), after)


def write_record(
    folder: Path, moves: list[Move], sizes: dict[str, int], chunks: Iterable[bytes]
) -> Content:
    write_pack(folder / _RECORD, chunks, msgspec.json.encode(_Index(moves, sizes)))
    return content_in(folder / _RECORD, sizes)


def remove_record(folder: Path) -> None:
    (folder / _RECORD).unlink()


class Record:
    """What a transaction wrote in its folder. It has no moves if nothing was begun."""

    def __init__(self, folder: Path) -> None:
        self.reversed_moves: list[Move] = []
        self.old_content: Content = lambda _: ()
        if (folder / _RECORD).exists():
            index = msgspec.json.decode(index_of(folder / _RECORD), type=_Index)
            self.reversed_moves = [Move(m.path, m.after, m.before) for m in index.moves]
            self.old_content = content_in(folder / _RECORD, index.sizes)
        elif (folder / _EARLIER_PLAN).exists():
            steps = msgspec.json.decode((folder / _EARLIER_PLAN).read_bytes(), type=list[Step])
            self.reversed_moves = [
                Move(step.path, State(step.after), State(step.before, mode=step.mode))
                for step in steps
            ]
            files = {digest_of(step.before): str(number) for number, step in enumerate(steps)}
            self.old_content = lambda digest: chunks_of(folder / files[digest])
