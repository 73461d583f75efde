"""The protocol of "cgrun serve", which never waits. Both clients drive it."""

from __future__ import annotations

import base64
import codecs
import collections
import datetime
import json
import os
import socket
from collections.abc import Mapping, Sequence
from typing import Any

from ._results import Chunk, Error, Stream

# How much of one step's output may wait to be read, and what a chunk costs besides its bytes.
MAX_UNREAD = 64 << 20
CHUNK_COST = 128
# The server takes a line of 16 MiB. Base64 and escapes make data up to six times as long.
MAX_WRITE = 1 << 20

_encode = json.JSONEncoder(allow_nan=False, separators=(",", ":")).encode


def to_json(value: object) -> object:
    """Spell an argument as the server takes it. Bytes that are not UTF-8 go as base64."""
    if isinstance(value, str):
        if value.isascii():
            return value
        value = value.encode(errors="surrogateescape")
    if isinstance(value, (bytes, bytearray, memoryview)):
        try:
            return str(value, "utf-8")
        except UnicodeDecodeError:
            return {"base64": base64.b64encode(value).decode()}
    if isinstance(value, Sequence):
        return [to_json(element) for element in value]
    if isinstance(value, Mapping):
        return {key: to_json(member) for key, member in value.items()}
    if isinstance(value, os.PathLike):
        return to_json(os.fsencode(value))
    if isinstance(value, datetime.timedelta):
        return f"{value.total_seconds():f}"
    return value


def pieces(data: str | bytes) -> list[bytes]:
    """Split a step's input into requests. There is always at least one."""
    if isinstance(data, str):
        data = data.encode(errors="surrogateescape")
    return [data[at:at + MAX_WRITE] for at in range(0, max(len(data), 1), MAX_WRITE)]


class Call:
    """A request, and its response once that has come."""

    def __init__(self, number: int, method: str) -> None:
        self.number, self.method = number, method
        self.response: dict[str, Any] | None = None
        # step is set for a "start" that succeeded, and for the "wait" that follows it.
        self.step: StepState | None = None

    def done(self) -> bool:
        return self.response is not None

    def result(self) -> dict[str, Any]:
        assert self.response is not None
        if error := self.response.get("error"):
            data = error["data"]
            key = data["key"].replace("-", "_") if "key" in data else None
            raise Error(error["message"], data["code"], key, data.get("remedy"))
        result: dict[str, Any] = self.response["result"]
        return result


class StepState:
    """The unread output of a step that was started, and the call that waits for its end."""

    def __init__(self, name: str, ending: Call) -> None:
        self.name, self.ending = name, ending
        self._unread: collections.deque[tuple[Stream, bytes]] = collections.deque()
        self._size = self._dropped = 0
        decoder = codecs.getincrementaldecoder("utf-8")
        self._decoders: dict[Stream, codecs.IncrementalDecoder] = {
            "stdout": decoder("replace"), "stderr": decoder("replace"),
        }

    def add(self, stream: Stream, data: bytes) -> None:
        self._unread.append((stream, data))
        self._size += len(data) + CHUNK_COST
        while self._size > MAX_UNREAD:
            self._dropped += len(self._pop()[1])

    def _pop(self) -> tuple[Stream, bytes]:
        stream, data = self._unread.popleft()
        self._size -= len(data) + CHUNK_COST
        return stream, data

    def readable(self) -> bool:
        return bool(self._unread) or self.ending.done()

    def take(self) -> Chunk | None:
        """Return the next chunk of a readable step, or None at the end."""
        if self._dropped:
            dropped, self._dropped = self._dropped, 0
            raise Error(
                f"{dropped} bytes of the output of step {self.name} were dropped, "
                f"since more than {MAX_UNREAD >> 20} MiB waited to be read", "stream_failed")
        if self._unread:
            stream, data = self._pop()
            return Chunk(stream, data, self._decoders[stream].decode(data))
        for stream, decoder in self._decoders.items():
            if rest := decoder.decode(b"", final=True):
                return Chunk(stream, b"", rest)
        # The output of a lost server must not look complete.
        self.ending.result()
        return None


class Session:
    """Turns calls into bytes to send, and received bytes into responses and output."""

    def __init__(self) -> None:
        self.unsent = bytearray()
        self._partial = bytearray()
        self._last_number = 0
        self._calls: dict[int, Call] = {}
        self._steps: dict[str, StepState] = {}
        # _end is the response to every call, once the server has gone.
        self._end: dict[str, Any] | None = None

    def request(self, method: str, params: Mapping[str, object]) -> Call:
        self._last_number += 1
        call = Call(self._last_number, method)
        if self._end is not None:
            call.response = self._end
            return call
        spelled = {key.replace("_", "-"): to_json(value) for key, value in params.items() if value is not None}
        line = _encode({"jsonrpc": "2.0", "id": call.number, "method": method, "params": spelled})
        self._calls[call.number] = call
        self.unsent += line.encode() + b"\n"
        return call

    def abandon(self, call: Call) -> None:
        """Stop what a call has begun, since nobody waits for it any more."""
        self.request("cancel", {"request": call.number})

    def send_to(self, server: socket.socket) -> None:
        """Send as much as the socket takes at once."""
        try:
            if self.unsent:
                del self.unsent[:server.send(self.unsent, socket.MSG_DONTWAIT | socket.MSG_NOSIGNAL)]
        except BlockingIOError:
            pass
        except ConnectionError:
            # The reader finds the end, after the last responses.
            self.unsent.clear()

    def receive_from(self, server: socket.socket) -> None:
        """Take in what has arrived, if anything has."""
        try:
            data = server.recv(64 << 10, socket.MSG_DONTWAIT)
        except BlockingIOError:
            return
        except ConnectionError:
            data = b""
        if not data:
            self.end("lost", 'the connection to "cgrun serve" was lost')
        self._partial += data
        if b"\n" in data:
            *lines, self._partial = self._partial.split(b"\n")
            for line in lines:
                self._dispatch(json.loads(line))

    def _dispatch(self, message: dict[str, Any]) -> None:
        if message.get("method") == "output":
            params = message["params"]
            data = params["data"]
            exact = data.encode() if isinstance(data, str) else base64.b64decode(data["base64"])
            self._steps[params["step"]].add(params["stream"], exact)
        elif call := self._calls.pop(message.get("id", 0), None):
            if call.step is not None:
                del self._steps[call.step.name]
            elif call.method == "start" and "result" in message:
                call.step = self._follow(message["result"]["step"])
            call.response = message

    def _follow(self, name: str) -> StepState:
        """Ask for a new step's report at once. Its response comes after the last output."""
        ending = self.request("wait", {"step": name})
        ending.step = self._steps[name] = StepState(name, ending)
        return ending.step

    def ended(self) -> bool:
        return self._end is not None

    def end(self, code: str, message: str) -> None:
        """Fail the calls in flight, and all later ones."""
        self._end = {"error": {"message": message, "data": {"code": code}}}
        for call in self._calls.values():
            call.response = self._end
        self._calls.clear()
        self._steps.clear()
        self.unsent.clear()
