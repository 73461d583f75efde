"""Starting "cgrun serve"."""

from __future__ import annotations

import os
import socket
import subprocess
import warnings
import weakref
from typing import Any

from ._results import Error

CLOSED = "the run has been closed"

_sockets: weakref.WeakSet[socket.socket] = weakref.WeakSet()


def _close_inherited_sockets() -> None:
    # A forked child would keep the run alive after its parent's death, and could take its responses.
    for inherited in _sockets:
        inherited.close()


os.register_at_fork(after_in_child=_close_inherited_sockets)


def spawn(executable: str | os.PathLike[str]) -> tuple[subprocess.Popen[bytes], socket.socket]:
    """Start a server, and return it with the socket that is its stdin and stdout."""
    ours, theirs = socket.socketpair()
    # socket.setdefaulttimeout would make both ends non-blocking, and each read wait by itself.
    ours.settimeout(None)
    theirs.settimeout(None)
    _sockets.add(ours)
    with theirs:
        try:
            # In a session of its own it gets no Ctrl-C, so that this process decides what that ends.
            fd = theirs.fileno()
            return subprocess.Popen([executable, "serve"], stdin=fd, stdout=fd, start_new_session=True), ours
        except OSError as error:
            ours.close()
            remedy = "install cgrun, or give its path as executable="
            message = f"cannot start {os.fspath(executable)!r}: {error.strerror}; {remedy}"
            raise Error(message, "unavailable", "executable", remedy) from error


def pass_warnings_on(result: dict[str, Any]) -> None:
    """Warn of settings that apply, but may not mean what the caller of the caller intended."""
    for warning in result.get("warnings", ()):
        warnings.warn(f"cgrun: {warning}", stacklevel=3)
