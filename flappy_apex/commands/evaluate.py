"""Score a policy in fresh greedy games, on the game that it was trained on unless flags change it."""

from dataclasses import asdict
from typing import Any

from distributed.monitoring.display import figure
from distributed.options.flags import given_settings, whole
from flappy_apex.commands.shared import LEVEL, emit, policy_parser, progress_bar, table, user_path
from flappy_apex.evaluation import Scores, evaluate, game_of
from flappy_core.errors import InputError
from flappy_core.extras import require
from flappy_core.policy.policy import load_policy
from flappy_core.storage.files import writing


def run(arguments: list[str]) -> int:
    parser = policy_parser("evaluate", __doc__)
    parser.add_argument("--episodes", type=whole(1), metavar="N", help="Games to play. [100; 1 on a course]")
    parser.add_argument("--seed", type=whole(0), default=0, metavar="N", help="Seed of the games. [0]")
    parser.add_argument("--max-score", type=whole(1), metavar="N", help="Stop a game at this score. [flappy: 1000]")
    parser.add_argument("--max-steps", type=whole(1), metavar="N", help="Stop a game after this many steps.")
    parser.add_argument("--course", metavar="FILE", help="Start each game on a scripted course, such as a refutation.")
    parser.add_argument(
        "--grid", action="extend", nargs="+", default=[], metavar="NAME=A,B", help="Score every combination of these."
    )
    parser.add_argument(
        "--heat-map", type=user_path, metavar="FILE", help="Draw a grid of one or two settings as a PNG."
    )
    parser.add_settings(
        ("engine", *LEVEL, "bar_probability", "max_height", "env", "env_kwargs", "wrappers", "env_copies"),
        show_defaults=False,
    )
    options = parser.parse(arguments)
    if options.heat_map:
        if len(options.grid) not in (1, 2):
            raise InputError("--heat-map needs --grid with one or two settings")
        require("report", "--heat-map", "matplotlib")
    policy, given, points = load_policy(options.policy), given_settings(options), _points(options.grid)
    for point in points:
        game_of(policy, given | point)  # so that a bad level is refused before any is played

    limits = {name: getattr(options, name) for name in ("episodes", "seed", "max_score", "max_steps", "course")}
    results: list[Scores] = []
    with progress_bar("Playing") as progress:
        for point in points:
            overall = lambda share: progress((len(results) + share) / len(points))  # noqa: E731
            results.append(evaluate(policy, progress=overall, **limits, **given | point))

    if not options.grid:
        (scores,) = results
        figures = "  ".join(f"{name} {value}" for name, value in _figures(scores).items())
        emit(
            options.json,
            asdict(scores),
            figures,
            f"{scores.episodes:,} played, {scores.crashes:,} ended before the limit",
        )
        return 0
    cells = list(zip(points, results, strict=True))
    lines = table([[*points[0], *_figures(results[0])], *([*p.values(), *_figures(s).values()] for p, s in cells)])
    if options.heat_map:
        from flappy_apex.reports.charts import heat_map

        with writing(options.heat_map) as draft:
            heat_map(points, [scores.mean for scores in results]).savefig(draft, format="png")
        lines.append(f"Heat map: {options.heat_map}")
    typed = [
        {name: getattr(game_of(policy, given | p).settings, name) for name in p} | asdict(scores) for p, scores in cells
    ]
    emit(options.json, {"grid": typed}, *lines)
    return 0


def _points(grid: list[str]) -> list[dict[str, Any]]:
    if not grid:
        return [{}]
    from flappy_apex.sweeps.plan import grid_points

    return grid_points(grid)


def _figures(scores: Scores) -> dict[str, str]:
    return {name: figure(getattr(scores, name)).removesuffix(".0") for name in ("mean", "std", "median", "min", "max")}
