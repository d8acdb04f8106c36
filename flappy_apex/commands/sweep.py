"""Search settings over several seeds on Ray Tune. Each trial is a serial run on one CPU; other flags apply to all."""

import os
import shlex
from argparse import Namespace
from typing import Any

import numpy as np

from distributed.monitoring.display import figure
from distributed.options.flags import Parser, given_settings, whole
from distributed.options.recipes import Values
from distributed.options.resolve import fields
from distributed.options.settings_file import with_config
from flappy_apex.commands.shared import add_json, emit, note, table
from flappy_apex.sweeps.plan import Sweep, grid_points, random_point, ranking_table
from flappy_apex.sweeps.tuning import run_trials
from flappy_core.errors import FlappyError, InputError
from flappy_core.extras import require
from flappy_core.user_code import CODE_SETTINGS


def run(arguments: list[str]) -> int:
    parser = Parser("flappy sweep", __doc__)
    many: dict[str, Any] = {"action": "extend", "nargs": "+", "default": []}
    parser.add_argument("--grid", metavar="NAME=A,B", help="Try every combination of these values.", **many)
    parser.add_argument("--random", metavar="NAME=LOW:HIGH[:log]", help="Draw from a range, or from A,B.", **many)
    parser.add_argument("--samples", type=whole(1), default=10, metavar="N", help="Random draws. [10]")
    parser.add_argument("--seeds", type=whole(1), default=3, metavar="N", help="Seeds for each point. [3]")
    parser.add_argument("--config", metavar="FILE", help="Read the fixed settings from a YAML file.")
    parser.add_argument("--sweep-dir", metavar="FOLDER", help="Where results go. [a new folder under runs/]")
    parser.add_argument("--resume", metavar="FOLDER", help="Run the trials that a sweep has not finished.")
    add_json(parser)
    parser.add_settings(fields())
    options = parser.parse(arguments)
    given = given_settings(options)
    address = given.pop("address", None) or os.environ.get("RAY_ADDRESS")
    require("sweep", "a sweep", "pandas", "pyarrow")
    sweep = _open(options, given)
    trials, done = sweep.trials(), set(sweep.results())
    again = f"flappy sweep --resume {shlex.quote(str(sweep.folder.path))}"
    note(f"{len(trials) - len(done)} of {len(trials)} trials to run. If this is cut short: {again}")

    def finished(name: str, result: dict[str, Any]) -> None:
        sweep.record(name, result)
        done.add(name)
        ending = result.get("reason") or f"score {figure(result['score'])} in {result['seconds']:.1f} s"
        note(f"[{len(done)}/{len(trials)}] point {name.replace('-', ' ')}: {result['outcome']}, {ending}")

    if waiting := {name: values for name, values in trials.items() if name not in done}:
        run_trials(waiting, address, sweep.modules, finished)
    if len(done) < len(trials):
        raise FlappyError(f"{len(trials) - len(done)} trials kept crashing or lost their node. Try again with: {again}")
    ranking = sweep.ranking()
    if ranking[0]["score"] is None:
        raise FlappyError(f"every trial failed, for example: {next(iter(sweep.results().values()))['reason']}")
    best = sweep.write_best(ranking[0]["settings"])
    use = f"Use the best: flappy train --config {shlex.quote(str(best))}"
    emit(options.json, {"ranking": ranking, "best": str(best)}, *table(ranking_table(ranking)), use)
    return 0


def _open(options: Namespace, given: Values) -> Sweep:
    if options.resume:
        named = {name: given.pop(name) for name in CODE_SETTINGS if name in given}
        if given or options.grid or options.random or options.config or options.sweep_dir:
            raise InputError("a resumed sweep keeps its own plan, so give only --resume, with --address or its code")
        return Sweep.reopen(options.resume, named)
    if not (options.grid or options.random):
        raise InputError("say what to search with --grid or --random, such as --grid actor.n_step=1,3,5")
    rng = np.random.default_rng(0)
    drawn = [random_point(options.random, rng) for _ in range(min(options.samples, 10**5 + 1) if options.random else 1)]
    points = [point | draw for point in grid_points(options.grid) for draw in drawn]
    base = with_config(options.config, {"seed": None} | given) if options.config else given
    return Sweep.create(options.sweep_dir, base, points, options.seeds)
