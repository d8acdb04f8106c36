"""A sweep on disk: its trials, their results so far, and the ranking. Nothing here needs Ray."""

import json
import math
import statistics
from collections import defaultdict
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path
from typing import Any, Self

import numpy as np

from distributed.experiment import make_experiment, try_game
from distributed.monitoring.display import figure
from distributed.options.recipes import Values
from distributed.options.resolve import fields, resolve
from distributed.options.settings_file import settings_text
from distributed.resources import check_memory
from flappy_core.errors import InputError
from flappy_core.storage.files import reading, write_atomically
from flappy_core.storage.run_folder import RunFolder, lasting
from flappy_core.user_code import CODE_SETTINGS, UserCode
from flappy_games.settings import GameSettings

_MOST_TRIALS = 100_000
_OF_THE_NETWORK = ("network", "encoder", "loss", "init_from")
_DECIDED = ("seed", "serial", "run_dir", "mirror")


def split_choice(text: str) -> tuple[str, str]:
    name, _, values = text.partition("=")
    if not values:
        raise InputError(f"{text!r} must look like NAME=VALUE,VALUE")
    return name.strip().removeprefix("--").replace("-", "_"), values


def grid_points(choices: list[str]) -> list[Values]:
    """Every combination of `NAME=A,B,C` lists."""
    lists: dict[str, list[str]] = {}
    for name, values in map(split_choice, choices):
        if name in lists:
            raise InputError(f"{name} is given twice")
        lists[name] = list(dict.fromkeys(value.strip() for value in values.split(",")))
    if (count := math.prod(map(len, lists.values()))) > _MOST_TRIALS:
        raise InputError(f"the grid has {count:,} points, and at most {_MOST_TRIALS:,} are supported")
    return [dict(zip(lists, values, strict=True)) for values in product(*lists.values())]


def random_point(choices: list[str], rng: np.random.Generator) -> Values:
    """One draw from each `NAME=A,B,C`, `NAME=LOW:HIGH` or `NAME=LOW:HIGH:log`."""
    point: Values = {}
    for name, values in map(split_choice, choices):
        if ":" not in values or name in (*CODE_SETTINGS, "init_from"):
            point[name] = str(rng.choice(values.split(","))).strip()
            continue
        try:
            low, high = map(float, values.removesuffix(":log").split(":"))
            value = (
                math.exp(rng.uniform(math.log(low), math.log(high)))
                if values.endswith(":log")
                else rng.uniform(low, high)
            )
        except (ValueError, OverflowError):
            raise InputError(f"{name}={values} must be LOW:HIGH, or LOW:HIGH:log with both above 0") from None
        is_whole = name in fields() and "int" in str(fields()[name].annotation)
        point[name] = str(round(value)) if is_whole else f"{value:.3g}"
    return point


def ranking_table(ranking: list[dict[str, Any]]) -> list[list[Any]]:
    """With its heading first."""
    rows = [
        [
            rank,
            row["point"],
            *row["settings"].values(),
            "-" if row["score"] is None else f"{figure(row['score'])} +- {figure(row['score_std'])}",
            f"{row['reached']}/{row['seeds']}",
            row["failed"],
            f"{row['seconds']:.1f}",
        ]
        for rank, row in enumerate(ranking, 1)
    ]
    return [["rank", "point", *ranking[0]["settings"], "score", "goal met", "failed", "seconds"], *rows]


def _check_points(base: Values, points: list[Values], named: list[Values]) -> frozenset[str]:
    """Refuses what could not train, and gives the modules of the user's code."""
    code, modules, tasks = UserCode(), set(), {}
    for values in named:
        code.adopt(values)
    for point in points:
        settings = resolve(base | point).model_copy(update={"serial": True})
        code.permit(dict(settings))
        modules |= code.modules(dict(settings))
        # Trying the same environment and the same network again would take seconds.
        tried = repr([getattr(settings, name) for name in (*GameSettings.model_fields, *_OF_THE_NETWORK)])
        if tried not in tasks:
            settings, game = try_game(base | point, settings, code)
            tasks[tried] = make_experiment(settings, code, game=game).task, game.defaults_once_tried()
        task, found = tasks[tried]
        check_memory(resolve(base | point, found).model_copy(update={"serial": True}), task)
    return frozenset(modules)


@dataclass(frozen=True)
class Sweep:
    folder: RunFolder
    base: Values
    points: list[Values]
    seeds: int
    modules: frozenset[str] = frozenset()
    """Those that define the user's code."""

    @classmethod
    def create(cls, path: str | None, base: Values, points: list[Values], seeds: int) -> Self:
        """Checks every point's settings before anything is written."""
        if len(points) * seeds > _MOST_TRIALS:
            raise InputError(f"{len(points) * seeds:,} trials are more than the {_MOST_TRIALS:,} supported")
        for name in _DECIDED:
            if name in points[0] or (name != "serial" and base.get(name) is not None):
                raise InputError(f"a sweep decides {name} itself, so leave it out")
        base = base | ({"env_kwargs": UserCode().adopt(base)["env_kwargs"]} if "env_kwargs" in base else {})
        modules = _check_points(base, points, named=[base, *points])
        if path and (lasting(path) / "sweep.json").exists():
            raise InputError(f"{path} already holds a sweep. Pick another --sweep-dir, or continue it with --resume.")
        folder = RunFolder.create(path)
        plan = {"version": 1, "base": base, "points": points, "seeds": seeds}
        write_atomically(folder.path / "sweep.json", json.dumps(plan, indent=1).encode())
        return cls(folder, base, points, seeds, modules)

    @classmethod
    def read(cls, path: Path | str) -> Self:
        folder = RunFolder(path)
        with reading(folder.path / "sweep.json"):
            text = (folder.path / "sweep.json").read_text("utf-8")
        try:
            plan = json.loads(text)
            return cls(folder, plan["base"], plan["points"], plan["seeds"])
        except (ValueError, KeyError, TypeError):
            raise InputError(f"{folder.path / 'sweep.json'} is not a sweep's plan") from None

    @classmethod
    def reopen(cls, path: str, named: Values) -> Self:
        """To run more trials. `named` are the settings with which the user has asked for code again."""
        sweep = cls.read(lasting(path))
        modules = _check_points(sweep.base, sweep.points, [named])
        sweep.folder.lock()
        return replace(sweep, modules=modules)

    def trials(self) -> dict[str, Values]:
        """The settings of each trial by its name, one seed of every point before the next seed."""
        return {
            f"{number}-seed-{seed}": self.base | point | {"seed": seed, "serial": True}
            for seed in range(1, self.seeds + 1)
            for number, point in enumerate(self.points)
        }

    def results(self) -> dict[str, dict[str, Any]]:
        return {path.stem: json.loads(path.read_text()) for path in (self.folder.path / "trials").glob("[0-9]*.json")}

    def record(self, name: str, result: dict[str, Any]) -> None:
        (trials := self.folder.path / "trials").mkdir(exist_ok=True)
        for field, suffix in (("policy", "msgpack"), ("metrics", "jsonl")):
            if data := result.pop(field, None):
                write_atomically(trials / f"{name}.{suffix}", data)
        write_atomically(trials / f"{name}.json", json.dumps(result).encode())

    def ranking(self) -> list[dict[str, Any]]:
        """Fewest failures, then most goals met; where every seed met the goal the soonest, or else the best score."""
        by_point = defaultdict(list)
        for name, result in self.results().items():
            by_point[int(name.partition("-")[0])].append(result)
        rows = []
        for number, results in sorted(by_point.items()):
            scores = [result["score"] for result in results if result["score"] is not None]
            rows.append(
                {
                    "point": number,
                    "settings": self.points[number],
                    "seeds": len(results),
                    "failed": sum(result["outcome"] == "failed" for result in results),
                    "reached": sum(result["outcome"] in ("solved", "proved") for result in results),
                    "score": statistics.mean(scores) if scores else None,
                    "score_std": statistics.pstdev(scores) if scores else None,
                    "seconds": statistics.median(result["seconds"] for result in results),
                }
            )

        def order(row: dict[str, Any]) -> tuple[float, ...]:
            merit = -row["seconds"] if row["reached"] == row["seeds"] else row["score"]
            return row["failed"] / row["seeds"], -row["reached"] / row["seeds"], math.inf if merit is None else -merit

        return sorted(rows, key=order)

    def write_best(self, point: Values) -> Path:
        write_atomically(path := self.folder.path / "best.yaml", settings_text(resolve(self.base | point)).encode())
        return path
