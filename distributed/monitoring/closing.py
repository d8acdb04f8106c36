"""The lines with which a run ends: how it went, and commands that work on it."""

import os
import shlex
import sys
from pathlib import Path
from typing import Any

from distributed.monitoring.display import figure
from distributed.options.settings import Settings
from flappy_core.arguments import must_be_passed
from flappy_core.errors import naming_flags
from flappy_core.packages import is_installed
from flappy_core.user_code import CODE_SETTINGS, is_label, references
from flappy_games.game import Game


def _is_out_of_reach(reference: str) -> bool:
    """Of a command that is typed in the current folder."""
    module = sys.modules.get(reference.partition(":")[0].partition(".")[0]) if ":" in reference else None
    if module is None or not (file := getattr(module, "__file__", None)):
        return is_label(reference)
    searched = {Path(folder).resolve() for folder in ("", *os.environ.get("PYTHONPATH", "").split(os.pathsep))}
    home = Path(file).resolve().parents[hasattr(module, "__path__")]
    return not (home in searched or is_installed(Path(file)) or module.__name__ == "flappy_apex")


def _only_from_python(settings: Settings, game: Game) -> list[str]:
    names = [name for name, reference in references(dict(settings)) if _is_out_of_reach(reference)]
    names += ["env"] * game.is_known_only_here + ["env_kwargs"] * any(map(must_be_passed, settings.env_kwargs.values()))
    return list(dict.fromkeys(names))


def _naming(settings: Settings, *names: str) -> str:
    """The flags that name the user's modules, so that a command works on any machine."""
    values = {name: getattr(settings, name) for name in names}
    flags = naming_flags({name: value for name, value in values.items() if ":" in str(value)})
    return f" {shlex.join(flags)}" * bool(flags)


def closing_lines(summary: dict[str, Any], folder: str, settings: Settings, game: Game) -> list[str]:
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
        games = f"{test['episodes']:,} game{'s' * (test['episodes'] != 1)}"
        hurried = ", which is all that there was time for" * (test["episodes"] < settings.evaluation.episodes)
        lines.append(f"Score: {figure(test['mean'])} ({spread}) over {games} not used to pick the policy{hurried}")
    elif summary["policy"] and outcome in ("proved", "solved", "budget", "stopped"):
        lines.append("Score: none, over 0 games: there was no time to finish one")
    steps, passed = [], _only_from_python(settings, game)
    plays = not {"env", "env_kwargs", "wrappers"}.intersection(passed)
    if summary["policy"]:
        lines.append(f"Policy: {summary['policy']}")
        named, provable = _naming(settings, "env", "wrappers"), not settings.why_unprovable() and outcome != "proved"
        steps += [
            f"flappy {command} {run}{named}" for command in ["watch"] * game.can_be_watched + ["evaluate"] if plays
        ]
        steps += [f"flappy {command} {run}" for command in (*["prove"] * provable, "report", *["export"] * (not plays))]
        if passed:
            work = "resume it" if plays else "evaluate, watch or resume it"
            lines.append(f"To {work}, use Python and give {' and '.join(passed)} again.")
    if summary["mirror"] and outcome != "failed" and summary["checkpoints"]:
        lines.append(f"Mirror: {summary['mirror']}")
    if summary["checkpoints"] and outcome not in ("proved", "solved") and not passed:
        larger = f" --{summary['budget'].replace('_', '-')} MORE" if summary["budget"] else ""
        steps += [f"flappy train --resume {run}{_naming(settings, *CODE_SETTINGS)}{larger}"]
    return lines + [f"{'Next:' if not number else '':5} {step}" for number, step in enumerate(steps)]
