"""Shows a policy at play: in a window, or as a GIF or MP4 that needs no display."""

import itertools
import math
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

from flappy_apex.evaluation import prepare
from flappy_apex.films import Film, film, save_gif, save_mp4
from flappy_core.errors import InputError
from flappy_core.extras import require
from flappy_core.policy.policy import Policy
from flappy_core.silence import environment, silence
from flappy_core.storage.files import writing
from flappy_games.flappy.level import Course
from flappy_games.screen import Screen

_FORMATS = {".gif": (save_gif, "PIL"), ".mp4": (save_mp4, "imageio_ffmpeg")}
_LONGEST_GIF = 120  # seconds; its frames are all held in memory


def watch(
    policy: Policy | Path | str,
    out: Path | str | None = None,
    *,
    seconds: float | None = None,
    seed: int = 0,
    course: Course | Path | str | None = None,
    q_values: bool = False,
    score: bool = True,
    play: bool = False,
    **game: Any,
) -> None:
    """Open a window, or write a film to `out`. Keywords such as `env` and `pipe_gap` change the policy's own game."""
    if seconds is not None and not seconds > 0:
        raise InputError(f"seconds ({seconds}) must be above 0")
    policy, played, start = prepare(policy, game, course)
    if play and (out or len(played.action_names) != 2):
        raise InputError("--play needs a window, and env flappy or bars")
    shown, rate = {"show_score": score, "show_values": q_values, "with_person": play}, played.frame_rate
    with closing(film(policy, played.for_watching(), seed=seed, course=start, **shown)) as frames:
        if out is None:
            _show(frames, played.settings.env, rate, seconds)
            return
        if (suffix := (path := Path(out).expanduser()).suffix.lower()) not in _FORMATS:
            raise InputError(f"--out ({out}) must end in .gif or .mp4")
        save, module = _FORMATS[suffix]
        require("watch", f"writing {suffix}", module)
        seconds = seconds or (min(10 + 2 * len(start.gaps), _LONGEST_GIF) if start else 10)
        if suffix == ".gif" and seconds > _LONGEST_GIF:
            raise InputError(f"a GIF can be at most {_LONGEST_GIF} seconds long. Write an .mp4 instead.")
        # For environments that draw with pygame.
        with environment(SDL_VIDEODRIVER="dummy", SDL_AUDIODRIVER="dummy"), writing(path) as draft:
            save(itertools.islice(frames, math.ceil(seconds * rate)), draft, rate)


def _show(frames: Film, title: str, rate: int, seconds: float | None) -> None:
    with silence():  # SDL tries each kind of display aloud
        window = Screen(title, rate)
    with closing(window), suppress(StopIteration):
        if not window.visible:
            raise InputError("there is no display to open a window on. Use --out bird.gif to write a film instead.")
        frame = next(frames)
        for _ in range(math.ceil(seconds * rate)) if seconds else itertools.count():
            pressed = window.show(frame)
            if pressed.quit:
                break
            frame = frames.send(pressed.flap)
