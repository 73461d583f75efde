"""What the calls return and raise."""

from __future__ import annotations

import base64
from typing import Any, Literal, NamedTuple, cast

Outcome = Literal[
    "exited", "signaled", "timeout", "idle_timeout", "cpu_limit", "output_limit", "oom", "stopped",
    "exec_failed", "sidecar_failed", "supervisor_timeout", "supervisor_lost",
]
Stream = Literal["stdout", "stderr"]
Verdict = Literal["clean", "forced", "unclean"]


class Chunk(NamedTuple):
    """A piece of a step's output. A terminal has only "stdout"."""

    stream: Stream
    data: bytes
    # A character that is split between two chunks is in the text of the second.
    text: str


class Result:
    """How a step or a run ended. `report` is the whole report, as its JSON has it."""

    def __init__(self, report: dict[str, Any]) -> None:
        self.report = report

    @property
    def id(self) -> str:
        """The run's id, or RUN/N for a step."""
        return cast(str, self.report["id"])

    @property
    def outcome(self) -> Outcome:
        """Why it ended. No status or output of the command's can forge this."""
        return cast(Outcome, self.report["outcome"])

    @property
    def exit_code(self) -> int | None:
        return self.report.get("exit_code")

    @property
    def signal(self) -> str | None:
        """The signal that killed the command, such as "SIGTERM"."""
        return self.report.get("signal")

    @property
    def verdict(self) -> Verdict | None:
        """Only "clean" says that nothing is left. It is None if the leftovers were kept."""
        return cast("Verdict | None", self.report.get("cleanup", {}).get("verdict"))

    @property
    def ok(self) -> bool:
        """Whether the command exited with 0, no output was lost, and the cleanup is clean.

        A run has no command, and is ok if it lasted until it was closed and is clean.
        """
        if self.report["command"]:
            succeeded = self.outcome == "exited" and self.exit_code == 0
        else:
            succeeded = self.outcome == "stopped"
        cleaned = self.verdict == "clean" or "kept_leftovers" in self.report
        return succeeded and cleaned and not self.truncated and "error" not in self.report

    @property
    def stdout(self) -> str:
        """The captured output, with U+FFFD for each byte that is not UTF-8."""
        return cast(str, self.report.get("stdout", {}).get("text", ""))

    @property
    def stderr(self) -> str:
        return cast(str, self.report.get("stderr", {}).get("text", ""))

    @property
    def stdout_bytes(self) -> bytes:
        """The captured output, exactly."""
        return self._exact("stdout")

    @property
    def stderr_bytes(self) -> bytes:
        return self._exact("stderr")

    def _exact(self, stream: str) -> bytes:
        output: dict[str, str] = self.report.get(stream, {"text": ""})
        return base64.b64decode(output["base64"]) if "base64" in output else output["text"].encode()

    @property
    def truncated(self) -> bool:
        """Whether the middle of a stream was dropped, to stay within `capture`."""
        return any(self.report.get(s, {}).get("omitted_bytes") for s in ("stdout", "stderr"))

    @property
    def wall_seconds(self) -> float | None:
        return cast("float | None", self.report.get("usage", {}).get("wall_seconds"))

    @property
    def cpu_seconds(self) -> float | None:
        return cast("float | None", self.report.get("usage", {}).get("cpu_seconds"))

    @property
    def memory_peak_bytes(self) -> int | None:
        return cast("int | None", self.report.get("usage", {}).get("memory_peak_bytes"))

    @property
    def warnings(self) -> list[str]:
        return list(self.report.get("warnings", ()))

    def check(self) -> Result:
        """Return this result if it is ok, and otherwise raise Failed."""
        if not self.ok:
            raise Failed(self)
        return self

    def __repr__(self) -> str:
        facts = [self.outcome, self.signal, self.verdict or "leftovers kept"]
        if self.exit_code is not None:
            facts[1] = f"status {self.exit_code}"
        if self.truncated:
            facts.append("output truncated")
        if "error" in self.report:
            facts.append(repr(self.report["error"]["cause"]))
        return f"<Result {self.id}: {', '.join(filter(None, facts))}>"


class Error(Exception):
    """cgrun refused a call, or was lost.

    Decide by `code`, such as "invalid" or "ended", and by `key`, the argument at fault.
    """

    def __init__(
        self, message: str, code: str = "failed", key: str | None = None, remedy: str | None = None,
    ) -> None:
        super().__init__(message)
        self.code, self.key, self.remedy = code, key, remedy


class Failed(Error):
    """Result.check found a result that is not ok."""

    def __init__(self, result: Result) -> None:
        super().__init__(f"{result!r} of {result.report['command']!r:.200}; stderr ends with {result.stderr[-500:]!r}")
        self.result = result

    def __reduce__(self) -> tuple[type[Failed], tuple[Result]]:
        return Failed, (self.result,)


class NotClean(Error):
    """A run was closed without proof that nothing is left."""

    def __init__(self, result: Result) -> None:
        super().__init__(f"the cleanup of run {result.id} is {result.verdict}")
        self.result = result

    def __reduce__(self) -> tuple[type[NotClean], tuple[Result]]:
        return NotClean, (self.result,)
