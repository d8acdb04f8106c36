"""Score a policy in fresh greedy games, on the game that it was trained on unless flags change it."""

from dataclasses import asdict

from distributed.flags import given_settings, whole
from flappy_apex.commands.shared import LEVEL, emit, policy_parser, progress_bar
from flappy_apex.evaluation import evaluate


def run(arguments: list[str]) -> int:
    parser = policy_parser("evaluate", __doc__)
    parser.add_argument("--episodes", type=whole(1), metavar="N", help="Games to play. [100; 1 on a course]")
    parser.add_argument("--seed", type=whole(0), default=0, metavar="N", help="Seed of the games. [0]")
    parser.add_argument("--max-score", type=whole(1), metavar="N", help="Stop a game at this score. [flappy: 1000]")
    parser.add_argument("--max-steps", type=whole(1), metavar="N", help="Stop a game after this many steps.")
    parser.add_argument("--course", metavar="FILE", help="Start each game on a scripted course, such as a refutation.")
    parser.add_settings(("engine", *LEVEL), show_defaults=False)
    options = parser.parse(arguments)
    with progress_bar("Playing") as progress:
        limits = {name: getattr(options, name) for name in ("episodes", "seed", "max_score", "max_steps", "course")}
        scores = evaluate(options.policy, progress=progress, **limits, **given_settings(options))
    emit(
        options.json,
        asdict(scores),
        f"mean {scores.mean:,.2f}  std {scores.std:,.2f}  median {scores.median:,.10g}  "
        f"min {scores.min:,.10g}  max {scores.max:,.10g}",
        f"{scores.episodes:,} games; {scores.crashes:,} ended before their limit",
    )
    return 0
