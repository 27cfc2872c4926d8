"""The shelf's routes, through which a client's `reconcile` keeps the rows of its statements."""

from ledger.remote.shelf import PartNumber, ShelfChange, ShelfName
from ledger.stores import shelf_of
from ledgerd.service import Service


def shelf(service: Service) -> list[str]:
    """The names of the files that hold the remembered rows of statements."""
    return shelf_of(service.home).names()


def shelf_part(service: Service, name: ShelfName, part: PartNumber) -> bytes:
    """2 MiB of one of those files, in base64. It is empty past the file's end."""
    return shelf_of(service.home).read(name, part)


def change_shelf(service: Service, change: ShelfChange) -> None:
    kept = shelf_of(service.home)
    kept.delete(change.delete)
    if change.write is not None:
        kept.write(change.write.name, change.write.part, change.write.content)
