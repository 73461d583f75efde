"""The client for asyncio. Its calls are those of the package cgrun, to be awaited.

    async with cgrun.aio.open(sandbox=True) as run:
        results = await asyncio.gather(*(run.exec(test, timeout=60) for test in tests))

Cancelling a task that is in exec or start stops its step. Cancelling one that is in Step.wait does not.
"""

from __future__ import annotations

import asyncio
import os
import socket
from collections.abc import AsyncIterator, Callable, Generator, Mapping
from typing import TYPE_CHECKING

from . import _server
from ._results import Chunk, NotClean, Result
from ._session import Call, Session, StepState, pieces
from ._settings import RunSettings, StepSettings, UpdateSettings
from ._values import Command

if TYPE_CHECKING:
    from typing_extensions import Unpack

__all__ = ["Opening", "Run", "Step", "connect", "open"]


class _Connection:
    """A server. It is read only while a task waits, so output that nobody waits for slows its step."""

    def __init__(self, executable: str | os.PathLike[str]) -> None:
        self._loop = asyncio.get_running_loop()
        self._process, self._socket = _server.spawn(executable)
        self._session = Session()
        self._waiters: dict[asyncio.Future[None], Callable[[], bool]] = {}
        self._awaiting_room = False

    async def call(self, method: str, params: Mapping[str, object]) -> Call:
        """Return the call once it has its response. If the task is cancelled, so is the call."""
        call = self._session.request(method, params)
        try:
            self._send()
            await self.wait_until(call.done)
        except BaseException:
            self._session.abandon(call)
            self._send()
            raise
        return call

    async def wait_until(self, ready: Callable[[], bool]) -> None:
        while not ready():
            if not self._waiters:
                self._loop.add_reader(self._socket, self._receive)
            woken = self._loop.create_future()
            self._waiters[woken] = ready
            try:
                await woken
            finally:
                del self._waiters[woken]
                if not self._waiters and not self._session.ended():
                    self._loop.remove_reader(self._socket)

    def _send(self) -> None:
        self._session.send_to(self._socket)
        if self._session.unsent and not self._awaiting_room:
            self._loop.add_writer(self._socket, self._send)
        elif self._awaiting_room and not self._session.unsent:
            self._loop.remove_writer(self._socket)
        self._awaiting_room = bool(self._session.unsent)

    def _receive(self) -> None:
        self._session.receive_from(self._socket)
        self._send()
        if self._session.ended():
            self._loop.remove_reader(self._socket)
        for woken, ready in self._waiters.items():
            if not woken.done() and ready():
                woken.set_result(None)

    async def close(self) -> None:
        """End the server, once it has torn down what is left and sent its last responses."""
        if self._socket.fileno() >= 0:
            self._socket.shutdown(socket.SHUT_WR)
        await self.wait_until(self._session.ended)
        self._session.end("ended", _server.CLOSED)
        self._socket.close()
        await asyncio.to_thread(self._process.wait)


class Step:
    """A step that Run.start has started. Leaving an `async with` block stops it."""

    def __init__(self, connection: _Connection, state: StepState) -> None:
        self._connection, self._state = connection, state
        self.id = state.name

    async def __aiter__(self) -> AsyncIterator[Chunk]:
        """Yield the output as it comes, until the step has ended."""
        while True:
            await self._connection.wait_until(self._state.readable)
            if (chunk := self._state.take()) is None:
                return
            yield chunk

    async def write(self, data: str | bytes = b"", *, close: bool = False) -> None:
        """Return once the step's input has taken the data. `close` then ends that input."""
        *first, last = pieces(data)
        for piece in first:
            (await self._connection.call("write", {"step": self.id, "data": piece})).result()
        (await self._connection.call("write", {"step": self.id, "data": last, "close": close})).result()

    async def resize(self, rows: int, columns: int) -> None:
        """Give the step's terminal a new size."""
        (await self._connection.call("resize", {"step": self.id, "rows": rows, "columns": columns})).result()

    async def signal(self, signal: int | str) -> None:
        """Send a signal to the step's process group."""
        (await self._connection.call("signal", {"step": self.id, "signal": signal})).result()

    async def wait(self) -> Result:
        """Wait for the step to end. To limit the wait, use asyncio.wait_for."""
        await self._connection.wait_until(self._state.ending.done)
        return Result(self._state.ending.result())

    async def stop(self) -> Result:
        """Tear the step down, unless it has ended, and wait for that."""
        if not self._state.ending.done():
            await self._connection.call("stop", {"step": self.id})
        return await self.wait()

    async def __aenter__(self) -> Step:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.stop()


class Run:
    """A live run, from open or connect. Leaving an `async with` block closes it."""

    def __init__(self, connection: _Connection, id: str, owned: bool) -> None:
        self._connection, self._owned = connection, owned
        self.id = id
        # result is set once a run from open has been closed.
        self.result: Result | None = None

    async def exec(
        self, command: Command, *, input: str | bytes | None = None, **settings: Unpack[StepSettings],
    ) -> Result:
        """Run a command as a step and wait for it, with its output captured.

        A command that fails or reaches a limit is a Result too. Only a refusal raises Error.
        """
        params = dict(settings, run=self.id, command=command, input=input)
        return Result((await self._connection.call("exec", params)).result())

    async def start(
        self, command: Command, *, input: str | bytes | None = None, rows: int | None = None,
        columns: int | None = None, **settings: Unpack[StepSettings],
    ) -> Step:
        """Start a step, and return once its command runs. Iterate over the Step for its output."""
        params = dict(settings, run=self.id, command=command, input=input, rows=rows, columns=columns)
        call = await self._connection.call("start", params)
        _server.pass_warnings_on(call.result())
        assert call.step is not None
        return Step(self._connection, call.step)

    async def update(self, **settings: Unpack[UpdateSettings]) -> None:
        """Change the run's ceilings, its deadline or its network rules."""
        _server.pass_warnings_on((await self._connection.call("update", {"run": self.id, **settings})).result())

    async def close(self) -> Result | None:
        """Tear the run down and return its result, or raise NotClean.

        A run from connect goes on, without the steps that were not detached, and there is no result.
        """
        try:
            if self._owned:
                self._owned = False
                self.result = Result((await self._connection.call("close", {"run": self.id})).result())
                if self.result.verdict != "clean":
                    raise NotClean(self.result)
        finally:
            await self._connection.close()
        return self.result

    async def __aenter__(self) -> Run:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()


class Opening:
    """What open returns. Await it for a Run, or use it with `async with`."""

    def __init__(self, executable: str | os.PathLike[str], settings: RunSettings) -> None:
        self._executable, self._settings = executable, settings

    async def __aenter__(self) -> Run:
        connection = _Connection(self._executable)
        try:
            opened = (await connection.call("open", self._settings)).result()
            _server.pass_warnings_on(opened)
        except BaseException:
            await connection.close()
            raise
        self._run = Run(connection, opened["run"], owned=True)
        return self._run

    async def __aexit__(self, *exception: object) -> None:
        await self._run.close()

    def __await__(self) -> Generator[object, None, Run]:
        return self.__aenter__().__await__()


def open(*, executable: str | os.PathLike[str] = "cgrun", **settings: Unpack[RunSettings]) -> Opening:
    """Open a run with no command of its own. The settings are a profile's keys, with _ for -."""
    return Opening(executable, settings)


def connect(id: str, *, executable: str | os.PathLike[str] = "cgrun") -> Run:
    """Use a live run that something else has started. A wrong id is found by the first call."""
    return Run(_Connection(executable), id, owned=False)
