"""Stops a guess that reaches for a part of its run that can change, or that it could change."""

from typing import Any, NoReturn


class Tripped(BaseException):
    """Not an `Exception`, so that a tool's own `except` does not take it for a failure."""


class Tripwire:
    def __init__(self) -> None:
        # What the guess reached for. It is kept, since the tool may catch the error.
        self.cause: str | None = None

    def trip(self, cause: str) -> NoReturn:
        self.cause = self.cause or cause
        raise Tripped(cause)

    def stand_in(self, name: str, /, **constant: object) -> Any:
        """An object that has only the given attributes. Any other use of it trips the wire."""
        trip = self.trip

        class StandIn:
            def __getattr__(self, attribute: str) -> NoReturn:
                if attribute.startswith("__"):  # Libraries probe for these.
                    raise AttributeError(attribute)
                trip(f"{name}.{attribute}")

            def __setattr__(self, attribute: str, value: object) -> None:
                if attribute not in constant or constant[attribute] is not value:
                    trip(f"{name}.{attribute}")

            def __call__(self, *_: object, **__: object) -> NoReturn:
                trip(name)

        stand_in = StandIn()
        vars(stand_in).update(constant)
        return stand_in
