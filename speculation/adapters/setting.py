"""What a guess can depend on besides its arguments, which may differ from turn to turn."""

from contextvars import copy_context

from speculation.adapters.session_loop import running_loop
from speculation.loop.contexts import is_like_now
from speculation.values import encoded_in_part, is_same


class Setting:
    """`given` is what the application gave the run, such as its context or its `deps`."""

    def __init__(self, given: object) -> None:
        self._given, self._loop, self._variables = given, running_loop(), copy_context()
        # The application may change the very same object between turns.
        self._content = encoded_in_part(given)

    def is_like_now(self, given: object) -> bool:
        is_equal = is_same(self._given, given) and self._content == encoded_in_part(given)
        return is_equal and self._loop is running_loop() and is_like_now(self._variables)
