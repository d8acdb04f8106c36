"""What a run shows in the terminal: a live panel, or plain lines when the output is piped."""

import shlex
import sys
import time
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from flappy_core.errors import naming_flags, printable
from flappy_core.user_code import CODE_SETTINGS

if TYPE_CHECKING:
    from rich.panel import Panel

    from distributed.options.settings import Settings

_LINE_SECONDS = 2.0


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
    return figure(status["best_score"]) + (f" of {cap:,g}" if (cap := status.get("best_score_cap")) else "")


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


def _naming(settings: "Settings", *names: str) -> str:
    """The flags that name the user's modules, so that a command works on any machine."""
    values = {name: getattr(settings, name) for name in names}
    flags = naming_flags({name: value for name, value in values.items() if ":" in str(value)})
    return f" {shlex.join(flags)}" * bool(flags)


def closing_lines(summary: dict[str, Any], folder: str, settings: "Settings") -> list[str]:
    run, outcome, test = shlex.quote(folder), summary["outcome"], summary["final_evaluation"]
    effort = f"after {summary['wall_seconds']:.1f} s and {summary['updates']:,} updates"
    lines = {
        "proved": [f"Proved {effort}: the bird cannot crash ({(summary['proof'] or {}).get('states', 0):,} states)."],
        "solved": [f"Solved {effort}."],
        "budget": [f"Stopped {effort}: {summary['reason']}."],
        "stopped": [f"Stopped {effort}: {summary['reason']}."],
        "interrupted": [f"Interrupted {effort}."],
        "failed": [f"Failed {effort}."],
    }[outcome]
    if test:
        spread = f"from {test['min']:,.6g} to {test['max']:,.6g}"
        lines.append(
            f"Score: {figure(test['mean'])} ({spread}) over {test['episodes']:,} games not used to pick the policy"
        )
    steps = []
    if summary["policy"]:
        lines.append(f"Policy: {summary['policy']}")
        named, provable = _naming(settings, "env", "wrappers"), not settings.why_unprovable() and outcome != "proved"
        steps += [f"flappy {command} {run}{named}" for command in ("watch", "evaluate")]
        steps += [f"flappy {command} {run}" for command in (*["prove"] * provable, "report")]
    if summary["mirror"] and outcome != "failed" and summary["checkpoints"]:
        lines.append(f"Mirror: {summary['mirror']}")
    if summary["checkpoints"] and outcome not in ("proved", "solved"):
        larger = f" --{summary['budget'].replace('_', '-')} MORE" if summary["budget"] else ""
        steps += [f"flappy train --resume {run}{_naming(settings, *CODE_SETTINGS)}{larger}"]
    return lines + [f"{'Next:' if not number else '':5} {step}" for number, step in enumerate(steps)]


class Display:
    """Shows nothing. A closed terminal or pipe never ends a run, so the subclasses ignore failures to write."""

    def say(self, message: str) -> None:
        pass

    def show(self, status: dict[str, Any]) -> None:
        pass

    def close(self) -> None:
        pass


class Lines(Display):
    def __init__(self) -> None:
        self._due = 0.0

    def say(self, message: str) -> None:
        with suppress(OSError, ValueError):
            print(printable(message), flush=True)

    def show(self, status: dict[str, Any]) -> None:
        if time.monotonic() >= self._due:
            self._due = time.monotonic() + _LINE_SECONDS
            self.say(progress_line(status))


class LivePanel(Display):
    def __init__(self) -> None:
        from rich.live import Live

        self._live: Live = Live(auto_refresh=False, transient=True, redirect_stdout=False, redirect_stderr=False)

    def say(self, message: str) -> None:
        with suppress(OSError, ValueError):
            self._live.console.print(printable(message), markup=False, highlight=False, emoji=False, soft_wrap=True)

    def show(self, status: dict[str, Any]) -> None:
        with suppress(OSError):
            self._live.start()
            self._live.update(_panel(status), refresh=True)

    def close(self) -> None:
        with suppress(OSError):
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
