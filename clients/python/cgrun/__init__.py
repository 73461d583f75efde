"""Run commands as steps of a cgrun run, each with its own limits and its own proof of cleanup.

    with cgrun.open(sandbox=True, memory="2G") as run:
        result = run.exec(["pytest", "-q"], timeout=60)

cgrun.aio has the same calls for asyncio. Each Run talks to a "cgrun serve" of its own, which tears
the run down if this process dies.
"""

from ._blocking import Run, Step, connect, open
from ._results import Chunk, Error, Failed, NotClean, Outcome, Result, Verdict
from ._settings import RunSettings, StepSettings, UpdateSettings

__all__ = [
    "Chunk", "Error", "Failed", "NotClean", "Outcome", "Result", "Run", "RunSettings", "Step",
    "StepSettings", "UpdateSettings", "Verdict", "connect", "open",
]
