"""What the tests of both clients share. They use the cgrun that is on the PATH."""

import os
import select
import tempfile
import unittest

PATIENCE = 90


class Lifeline:
    """A FIFO that shows, without cgrun's word, whether any process of a command is alive."""

    def __init__(self, test: unittest.TestCase) -> None:
        directory = tempfile.TemporaryDirectory(dir=".")
        test.addCleanup(directory.cleanup)
        self.path = os.path.abspath(directory.name + "/lifeline")
        os.mkfifo(self.path)
        self._fd = os.open(self.path, os.O_RDONLY | os.O_NONBLOCK)
        test.addCleanup(os.close, self._fd)

    def command(self, script: str = "setsid sleep 600 & sleep 600") -> list[str]:
        return ["sh", "-c", f'exec 3>"$0"; echo >&3; {script}', self.path]

    def wait_for_start(self) -> None:
        assert self._read(PATIENCE) == b"\n", "the command has not started"

    def released(self, within: float = 0) -> bool:
        while (data := self._read(within)) == b"\n":
            pass
        return data == b""

    def _read(self, within: float) -> bytes | None:
        return os.read(self._fd, 1) if select.select([self._fd], [], [], within)[0] else None


def server_of(run: object) -> int:
    """Return a pidfd of a run's server, which is an unreaped child of this process."""
    return os.pidfd_open(getattr(run, "_connection")._process.pid)
