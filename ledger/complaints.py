"""For loops that outlast outages."""

import logging


class Complaints:
    """Says what is wrong once, and not at every try. `fault` is None while all is well."""

    def __init__(self) -> None:
        self.fault: str | None = None

    def show_life(self) -> None:
        """Long work is going on. A server's loop that is silent for long counts as stuck."""

    def note(self, error: BaseException | None) -> None:
        fault = None if error is None else str(error) or repr(error)
        if fault not in (None, self.fault):
            logging.getLogger("specledger").warning(
                "%s. Trying again until it works.", str(fault).rstrip(".?")
            )
        self.fault = fault


def pass_on_warnings(stderr: bytes) -> None:
    """Those of a child process that went well, such as that it had to repair the cache."""
    for line in stderr.decode(errors="replace").splitlines():
        logging.getLogger("specledger").warning("%s", line.removeprefix("specledger: "))
