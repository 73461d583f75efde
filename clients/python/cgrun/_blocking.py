"""The blocking client."""

from __future__ import annotations

import os
import select
import socket
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING

from . import _server
from ._results import Chunk, NotClean, Result
from ._session import Call, Session, StepState, pieces
from ._settings import RunSettings, StepSettings, UpdateSettings
from ._values import Command

if TYPE_CHECKING:
    from typing_extensions import Unpack

# The longest that poll accepts.
_LONGEST_POLL_MS = 2**31 - 1


class _Connection:
    """A server, for any number of threads.

    It has no thread of its own. One of the threads that wait reads for them all. So a lone caller
    gets its response without a switch of threads, and output that nobody waits for slows its step.
    """

    def __init__(self, executable: str | os.PathLike[str]) -> None:
        self._process, self._socket = _server.spawn(executable)
        self._session = Session()
        # changed guards the session and _reading.
        self.changed = threading.Condition()
        self._reading = False
        self._owner = os.getpid()

    def call(self, method: str, params: Mapping[str, object]) -> Call:
        """Return the call once it has its response. If the wait is interrupted, cancel it."""
        with self.changed:
            call = self._session.request(method, params)
            try:
                self.wait_until(call.done)
            except BaseException:
                self._session.abandon(call)
                self._session.send_to(self._socket)
                raise
        return call

    def wait_until(self, ready: Callable[[], bool], timeout: float | None = None) -> None:
        """The caller holds `changed`."""
        if self.inherited():
            self._session.end("ended", "a run cannot be used after a fork; use cgrun.connect in the child")
        deadline = None if timeout is None else time.monotonic() + timeout
        left = timeout
        while not ready():
            self._session.send_to(self._socket)
            if self._reading and not self._session.unsent:
                self.changed.wait(left)
            else:
                self._poll(left)
            if deadline is not None and (left := deadline - time.monotonic()) <= 0 and not ready():
                raise TimeoutError(f"the step has not ended after {timeout} seconds")

    def _poll(self, timeout: float | None) -> None:
        """Wait for room to send and, unless another thread does so, for something to read."""
        reads = not self._reading
        poller = select.poll()
        poller.register(self._socket, select.POLLIN * reads | select.POLLOUT * bool(self._session.unsent))
        try:
            self._reading = True
            self.changed.release()
            try:
                poller.poll(None if timeout is None else min(max(timeout * 1000, 0), _LONGEST_POLL_MS))
            finally:
                self.changed.acquire()
            if reads:
                self._session.receive_from(self._socket)
                self._session.send_to(self._socket)
        finally:
            if reads:
                self._reading = False
                self.changed.notify_all()

    def inherited(self) -> bool:
        return os.getpid() != self._owner

    def close(self) -> None:
        """End the server, once it has torn down what is left and sent its last responses."""
        with self.changed:
            if self._socket.fileno() < 0:
                return
            self._socket.shutdown(socket.SHUT_WR)
            self.wait_until(self._session.ended)
            self._session.end("ended", _server.CLOSED)
            self._socket.close()
        self._process.wait()


class Step:
    """A step that Run.start has started. Leaving a `with` block stops it."""

    def __init__(self, connection: _Connection, state: StepState) -> None:
        self._connection, self._state = connection, state
        self.id = state.name

    def __iter__(self) -> Iterator[Chunk]:
        """Yield the output as it comes, until the step has ended."""
        while True:
            with self._connection.changed:
                self._connection.wait_until(self._state.readable)
                chunk = self._state.take()
            if chunk is None:
                return
            yield chunk

    def write(self, data: str | bytes = b"", *, close: bool = False) -> None:
        """Return once the step's input has taken the data. `close` then ends that input."""
        *first, last = pieces(data)
        for piece in first:
            self._connection.call("write", {"step": self.id, "data": piece}).result()
        self._connection.call("write", {"step": self.id, "data": last, "close": close}).result()

    def resize(self, rows: int, columns: int) -> None:
        """Give the step's terminal a new size."""
        self._connection.call("resize", {"step": self.id, "rows": rows, "columns": columns}).result()

    def signal(self, signal: int | str) -> None:
        """Send a signal to the step's process group."""
        self._connection.call("signal", {"step": self.id, "signal": signal}).result()

    def wait(self, timeout: float | None = None) -> Result:
        """Wait for the step to end. After a TimeoutError, the step goes on."""
        with self._connection.changed:
            self._connection.wait_until(self._state.ending.done, timeout)
        return Result(self._state.ending.result())

    def stop(self) -> Result:
        """Tear the step down, unless it has ended, and wait for that."""
        if not self._state.ending.done():
            self._connection.call("stop", {"step": self.id})
        return self.wait()

    def __enter__(self) -> Step:
        return self

    def __exit__(self, *exception: object) -> None:
        self.stop()


class Run:
    """A live run, from open or connect. Threads may share it. Leaving a `with` block closes it."""

    def __init__(self, connection: _Connection, id: str, owned: bool) -> None:
        self._connection, self._owned = connection, owned
        self.id = id
        # result is set once a run from open has been closed.
        self.result: Result | None = None

    def exec(self, command: Command, *, input: str | bytes | None = None, **settings: Unpack[StepSettings]) -> Result:
        """Run a command as a step and wait for it, with its output captured.

        A command that fails or reaches a limit is a Result too. Only a refusal raises Error.
        """
        params = dict(settings, run=self.id, command=command, input=input)
        return Result(self._connection.call("exec", params).result())

    def start(
        self, command: Command, *, input: str | bytes | None = None, rows: int | None = None,
        columns: int | None = None, **settings: Unpack[StepSettings],
    ) -> Step:
        """Start a step, and return once its command runs. Iterate over the Step for its output."""
        params = dict(settings, run=self.id, command=command, input=input, rows=rows, columns=columns)
        call = self._connection.call("start", params)
        _server.pass_warnings_on(call.result())
        assert call.step is not None
        return Step(self._connection, call.step)

    def update(self, **settings: Unpack[UpdateSettings]) -> None:
        """Change the run's ceilings, its deadline or its network rules."""
        _server.pass_warnings_on(self._connection.call("update", {"run": self.id, **settings}).result())

    def close(self) -> Result | None:
        """Tear the run down and return its result, or raise NotClean.

        A run from connect goes on, without the steps that were not detached, and there is no result.
        """
        if self._connection.inherited():
            return None
        try:
            if self._owned:
                self._owned = False
                self.result = Result(self._connection.call("close", {"run": self.id}).result())
                if self.result.verdict != "clean":
                    raise NotClean(self.result)
        finally:
            self._connection.close()
        return self.result

    def __enter__(self) -> Run:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def open(*, executable: str | os.PathLike[str] = "cgrun", **settings: Unpack[RunSettings]) -> Run:
    """Open a run with no command of its own. The settings are a profile's keys, with _ for -."""
    connection = _Connection(executable)
    try:
        opened = connection.call("open", settings).result()
        _server.pass_warnings_on(opened)
    except BaseException:
        connection.close()
        raise
    return Run(connection, opened["run"], owned=True)


def connect(id: str, *, executable: str | os.PathLike[str] = "cgrun") -> Run:
    """Use a live run that something else has started. A wrong id is found by the first call."""
    return Run(_Connection(executable), id, owned=False)
