"""See a policy play: in a window, or with --out as a GIF or MP4 that needs no display. Esc closes the window."""

import itertools
import os
from contextlib import closing, suppress

from distributed.options.flags import given_settings, whole
from flappy_apex.commands.shared import LEVEL, emit, policy_parser, user_path, writing
from flappy_apex.evaluation import prepare
from flappy_apex.watching import Film, film, save_gif, save_mp4
from flappy_core.errors import InputError
from flappy_core.extras import require
from flappy_core.silence import silence
from flappy_games.screen import Screen

_FORMATS = {".gif": (save_gif, "PIL"), ".mp4": (save_mp4, "imageio_ffmpeg")}
_LONGEST_GIF = 120  # seconds; its frames are all held in memory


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
    parser.add_settings((*LEVEL, "env", "wrappers"), show_defaults=False)
    options = parser.parse(arguments)
    policy, game, course = prepare(options.policy, given_settings(options), options.course)
    if options.play and (options.out or len(game.action_names) != 2):
        raise InputError("--play needs a window, and env flappy or bars")
    shown = {"show_score": not options.no_score, "show_values": options.q_values, "with_person": options.play}
    frames, rate = film(policy, game.for_watching(), seed=options.seed, course=course, **shown), game.frame_rate
    if options.out is None:
        _show(frames, game.settings.env, rate, options.seconds)
        return 0

    if (suffix := options.out.suffix.lower()) not in _FORMATS:
        raise InputError(f"--out ({options.out}) must end in .gif or .mp4")
    save, module = _FORMATS[suffix]
    require("watch", f"writing {suffix}", module)
    seconds = options.seconds or (min(10 + 2 * len(course.gaps), _LONGEST_GIF) if course else 10)
    if suffix == ".gif" and seconds > _LONGEST_GIF:
        raise InputError(f"a GIF can be at most {_LONGEST_GIF} seconds long. Write an .mp4 instead.")
    os.environ.update(SDL_VIDEODRIVER="dummy", SDL_AUDIODRIVER="dummy")  # for environments that draw with pygame
    with writing(options.out) as draft:
        save(itertools.islice(frames, seconds * rate), draft, rate)
    emit(False, None, f"Wrote {options.out}")
    return 0


def _show(frames: Film, title: str, rate: int, seconds: int | None) -> None:
    with silence():  # SDL tries each kind of display aloud
        window = Screen(title, rate)
    with closing(window), suppress(StopIteration):
        if not window.visible:
            raise InputError("there is no display to open a window on. Use --out bird.gif to write a film instead.")
        frame = next(frames)
        for _ in range(seconds * rate) if seconds else itertools.count():
            pressed = window.show(frame)
            if pressed.quit:
                break
            frame = frames.send(pressed.flap)
