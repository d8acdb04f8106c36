"""What a run shows in the terminal: a live panel, or plain lines when the output is piped."""

import os
import sys
import threading
import time
import warnings
import weakref
from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any, TextIO

from flappy_core.errors import printable

if TYPE_CHECKING:
    from rich.panel import Panel

_LINE_SECONDS, _TICK_SECONDS, _SILENT_SECONDS = 2.0, 0.5, 5.0
_ROUTINE = ("Training", "Evaluating")  # the lines of progress have these


def count(number: float) -> str:
    for size, suffix in ((1e9, "G"), (1e6, "M"), (1e3, "k")):
        if number >= size * 0.9995:
            return f"{number / size:.3g}{suffix}"
    return f"{number:.0f}"


def figure(score: float) -> str:
    """With at least four significant digits."""
    return f"{score:,.1f}" if abs(score) >= 100 else f"{score:.4g}"


def best_score(status: dict[str, Any]) -> str:
    if status["best_score"] is None:
        return "-"
    cap, steps = status.get("best_score_cap"), status.get("best_score_steps")
    return figure(status["best_score"]) + (f" of {cap:,g}" if cap else "") + (f" in {steps:,} steps" if steps else "")


def progress_line(status: dict[str, Any]) -> str:
    parts = [
        f"{status['wall_seconds']:6.1f} s",
        f"best score {best_score(status)}",
        f"{status['updates']:,} updates",
        f"{count(status.get('steps_per_second', 0))} steps/s",
        f"{count(status.get('trained_per_second', 0))} trained/s",
        f"replay {status['replay_size'] / status['replay_capacity']:.0%}",
    ]
    return " | ".join(parts + ([f"{status['restarts']} restarts"] if status["restarts"] else []))


def _check_text(check: dict[str, Any] | None) -> str:
    if check is None:
        return "waiting for a policy worth checking"
    if check["verdict"] == "unknown":
        return f"unknown: {check['reason']}"
    return f"{check['verdict']} after {count(check['states'])} states"


class Display:
    """Shows only warnings. A closed terminal or pipe never ends a run, so the subclasses ignore failures to write."""

    def say(self, message: str) -> None:
        pass

    def warn(self, message: str, details: Sequence[str] = ()) -> None:
        warnings.warn("\n".join([message, *details]), RuntimeWarning, stacklevel=2)

    def phase(self, activity: str) -> None:
        """What the run is doing from now on."""

    def show(self, status: dict[str, Any]) -> None:
        pass

    def close(self) -> None:
        pass


class _Terminal(Display):
    """A thread keeps the phase on show, since the run's own may be busy for long."""

    def __init__(self) -> None:
        self._file: TextIO = sys.stdout
        if sys.stdout is sys.__stdout__:  # a descriptor of its own stays put while an environment's output is led away
            own = os.dup(1)
            self._file = os.fdopen(own, "w", encoding=self._file.encoding, errors="backslashreplace", closefd=False)
            weakref.finalize(self, os.close, own)
        self._activity, self._since = "", time.monotonic()
        self._closed, self._lock = threading.Event(), threading.RLock()
        threading.Thread(target=self._keep_ticking, name="display", daemon=True).start()

    def _keep_ticking(self) -> None:
        while not self._closed.wait(_TICK_SECONDS):
            with self._lock, suppress(OSError, ValueError):
                if self._activity and not self._closed.is_set():
                    self._tick(time.monotonic() - self._since)

    def _tick(self, seconds: float) -> None:
        raise NotImplementedError

    def warn(self, message: str, details: Sequence[str] = ()) -> None:
        for line in (message, *details):
            self.say(line)

    def phase(self, activity: str) -> None:
        if activity != self._activity:
            self._activity, self._since = activity, time.monotonic()

    def close(self) -> None:
        self._closed.set()


class Lines(_Terminal):
    def __init__(self) -> None:
        self._due, self._said_at, self._announced = 0.0, time.monotonic(), ""
        super().__init__()

    def say(self, message: str) -> None:
        with self._lock, suppress(OSError, ValueError):
            sys.stdout.flush()
            print(printable(message), file=self._file, flush=True)
            self._said_at = time.monotonic()

    def _tick(self, seconds: float) -> None:
        silent = time.monotonic() - self._said_at
        if (seconds >= 1 and self._activity not in (self._announced, *_ROUTINE)) or silent >= _SILENT_SECONDS:
            self._announced = self._activity
            self.say(f"{self._activity}... ({seconds:.0f} s)")

    def show(self, status: dict[str, Any]) -> None:
        if time.monotonic() >= self._due:
            self._due = time.monotonic() + _LINE_SECONDS
            self.say(progress_line(status) + f" | {self._activity.lower()}" * (self._activity not in ("", "Training")))


class LivePanel(_Terminal):
    def __init__(self) -> None:
        from rich.console import Console
        from rich.live import Live

        self._panel: Panel | None = None
        super().__init__()
        options: dict[str, Any] = {"transient": True, "redirect_stdout": False, "redirect_stderr": False}
        self._live: Live = Live(console=Console(file=self._file), auto_refresh=False, **options)

    def say(self, message: str) -> None:
        with self._lock, suppress(OSError, ValueError):
            self._live.console.print(printable(message), markup=False, highlight=False, emoji=False, soft_wrap=True)

    def _tick(self, seconds: float) -> None:
        from rich.console import Group
        from rich.text import Text

        line = Text(
            f"{self._activity}..." + f" {seconds:.0f} s" * (seconds >= 1 and self._activity != "Training"), "dim"
        )
        self._live.start()
        self._live.update(Group(self._panel, line) if self._panel else line, refresh=True)

    def show(self, status: dict[str, Any]) -> None:
        with self._lock, suppress(OSError):
            self._panel = _panel(status)
            self._tick(time.monotonic() - self._since)

    def close(self) -> None:
        with self._lock, suppress(OSError):
            super().close()
            self._live.stop()


def _panel(status: dict[str, Any]) -> "Panel":
    from rich.panel import Panel
    from rich.progress_bar import ProgressBar
    from rich.table import Table
    from rich.text import Text

    table = Table.grid(padding=(0, 2))
    table.add_column(style="dim", min_width=10)
    table.add_column()

    def meter(done: float, total: float, label: str) -> Table:
        line = Table.grid(padding=(0, 2))
        line.add_row(ProgressBar(total, done, width=24, complete_style="cyan", finished_style="green"), Text(label))
        return line

    best, target, size = status["best_score"], status["best_score_cap"] or status["target_score"], status["replay_size"]
    score = "no evaluation yet" if best is None else best_score(status)
    table.add_row("Best score", meter(best or 0, target, score) if target and target > 0 else Text(score))
    if status["until"] == "proof":
        table.add_row("Proof", Text(_check_text(status["last_check"])))
    table.add_row(
        "Replay", meter(size, status["replay_capacity"], f"{count(size)} of {count(status['replay_capacity'])}")
    )
    steps, trained = (count(status.get(rate, 0)) for rate in ("steps_per_second", "trained_per_second"))
    table.add_row("Playing", Text(f"{count(status['steps'])} steps, {steps} a second"))
    table.add_row("Learning", Text(f"{status['updates']:,} updates, {trained} transitions a second"))
    limit = f" of at most {status['max_seconds']:g} s" if status["max_seconds"] else ""
    table.add_row("Time", Text(f"{status['wall_seconds']:.0f} s{limit}"))
    if status["restarts"]:
        table.add_row("Restarts", Text(str(status["restarts"]), "yellow"))
    if status["dashboard"]:
        table.add_row("Dashboard", Text(status["dashboard"]))
    return Panel(table, title=Text(printable(status["env"])), title_align="left", width=76, border_style="dim")


def for_stdout() -> Display:
    return LivePanel() if sys.stdout.isatty() else Lines()
