"""See a policy play: in a window, or with --out as a GIF or MP4 that needs no display. Esc closes the window."""

from distributed.options.flags import given_settings, whole
from flappy_apex.commands.shared import LEVEL, emit, policy_parser, user_path
from flappy_apex.watching import watch


def run(arguments: list[str]) -> int:
    parser = policy_parser("watch", __doc__, prints_result=False)
    parser.add_argument(
        "--out", type=user_path, metavar="FILE", help="Write a .gif or .mp4 instead of opening a window."
    )
    parser.add_argument("--seconds", type=whole(1), metavar="N", help="Length. [10 for a file, or to a course's crash]")
    parser.add_argument("--seed", type=whole(0), default=0, metavar="N", help="Seed of the games. [0]")
    parser.add_argument("--course", metavar="FILE", help="Replay a scripted course, such as a refutation.")
    parser.add_argument("--q-values", action="store_true", help="Show each action's Q-value.")
    parser.add_argument("--no-score", action="store_true", help="Hide the score.")
    parser.add_argument("--play", action="store_true", help="Play the same pipes beside the agent, with the space bar.")
    parser.add_settings((*LEVEL, "env", "env_kwargs", "wrappers"), show_defaults=False)
    options = parser.parse(arguments)
    chosen = {name: getattr(options, name) for name in ("seconds", "seed", "course", "q_values", "play")}
    watch(options.policy, options.out, score=not options.no_score, **chosen, **given_settings(options))
    if options.out:
        emit(False, None, f"Wrote {options.out}")
    return 0
