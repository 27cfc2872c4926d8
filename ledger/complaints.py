"""For loops that outlast outages."""

import logging


class Complaints:
    """Says what is wrong once, and not at every try. `fault` is None while all is well."""

    def __init__(self) -> None:
        self.fault: str | None = None

    def note(self, error: BaseException | None) -> None:
        fault = None if error is None else str(error) or repr(error)
        if fault not in (None, self.fault):
            logging.getLogger("specledger").warning(
                "%s. Trying again until it works.", str(fault).rstrip(".?")
            )
        self.fault = fault
