"""Finding what is wrong with commands from the commands alone, with no ledger."""

from collections.abc import Iterable

from ledger.errors import Refusal
from ledger.model import instants
from ledger.model.instants import Instant
from ledger.model.parsing import Request, parse_or_refuse
from ledger.model.results import Result, unrecorded
from ledger.write.judge import check_imported_time


class Checker:
    """Checks one input, which may arrive in parts."""

    def __init__(self, *, imported: bool) -> None:
        self._imported = imported
        self._last: Instant | None = None
        # A line that is repeated is replayed, whatever its time. Hashes take less room than ids.
        self._seen: set[int] = set()

    def check_many(self, commands: Iterable[object]) -> list[Result]:
        return list(map(self.check, commands))

    def check(self, command: object) -> Result:
        request = parse_or_refuse(command, imported=self._imported)
        if not isinstance(request, Request):
            return request
        if request.imported_at is not None and hash(request.content_hash) not in self._seen:
            try:
                check_imported_time(request.imported_at, instants.now(), self._last)
            except Refusal as refusal:
                return unrecorded(request.command.id, refusal.code, refusal.message)
            self._last = request.imported_at
            self._seen.add(hash(request.content_hash))
        return {"id": request.command.id, "ok": True}
