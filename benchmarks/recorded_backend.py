"""Tools that answer from a recorded conversation, and count their own calls."""

import asyncio
import json
from collections import Counter, defaultdict

from speculation.learning.transcripts import Returned

READS = ("get_", "search_", "list_")


def key(tool, arguments):
    return tool, json.dumps(arguments, sort_keys=True)


class Backend:
    def __init__(self, happenings, read_seconds=0):
        self.calls, self._read_seconds = Counter(), read_seconds
        self._outputs = defaultdict(list)
        for each in happenings:
            if isinstance(each, Returned):
                self._outputs[key(each.tool, each.arguments)].append(each.output)

    def function(self, tool):
        async def call(**arguments):
            output = self._outputs.get(called := key(tool, arguments), ["Error: not found"])[0]
            if tool.startswith(READS):
                self.calls[called] += 1
                await asyncio.sleep(self._read_seconds)
            return output

        call.__name__ = tool
        return call

    def move_on(self, done):
        """The model has had this answer, so the same call now gets the next that was recorded."""
        if len(outputs := self._outputs[key(done.tool, done.arguments)]) > 1:
            del outputs[0]
