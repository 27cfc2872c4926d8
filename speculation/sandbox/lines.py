"""strace's output as whole calls, up to the mark that the sandbox's shell makes."""

from collections.abc import Callable

from speculation.sandbox.shell import Shell


class Lines:
    """`read` gets each call's process, and its text."""

    def __init__(self, shell: Shell, read: Callable[[str, str], None]) -> None:
        self.is_marked = False
        self._shell, self._read = shell, read
        self._unread = b""
        self._unfinished: dict[str, str] = {}

    def feed(self, chunk: bytes) -> None:
        whole, _, self._unread = (self._unread + chunk).rpartition(b"\n")
        first = str(self._shell.first_process)
        for line in whole.decode(errors="replace").splitlines():
            process, _, text = line.partition(" ")
            text = text.lstrip()
            if text.endswith("<unfinished ...>"):
                self._unfinished[process] = text.removesuffix(" <unfinished ...>")
                continue
            if text.startswith("<..."):
                text = self._unfinished.pop(process, "") + text.partition(">")[2]
            if process != first:
                self._read(process, text)
            elif text.startswith("execve(") and text.endswith("= 0"):
                self._shell.has_started = True
            elif text.startswith("chdir(") and self._shell.has_started:
                self.is_marked = True

    def finish(self) -> None:
        for process, text in self._unfinished.items():
            self._read(process, f"{text}) = ?")
