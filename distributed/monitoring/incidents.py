"""Tells the user of failures that a run survives, and keeps the environment's own frames in the run folder."""

import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

from distributed.monitoring.display import Display
from flappy_core.errors import frames_of

_MOST_TRACEBACKS = 100


class Incidents:
    def __init__(self, log: Path, display: Display) -> None:
        self._log, self._display = log, display
        self._tracebacks: Counter[tuple[str, ...]] = Counter()

    def __call__(self, message: str, error: BaseException) -> None:
        """A traceback is shown the first time only."""
        frames = tuple(frames_of(error))
        self._display.warn(message, () if self._tracebacks[frames] else frames)
        self._tracebacks[frames] += 1
        kept = frames if self._tracebacks.total() <= _MOST_TRACEBACKS else ()
        with suppress(OSError), self._log.open("a", encoding="utf-8", errors="backslashreplace") as file:
            print(f"{time.strftime('%Y-%m-%d %H:%M:%S')} {message}", *kept, sep="\n", file=file)
