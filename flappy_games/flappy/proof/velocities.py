"""The velocities that an episode can inherit from the one before."""

from typing import NamedTuple

from flappy_games.flappy import rules
from flappy_games.flappy.level import Level


class Inherited(NamedTuple):
    velocities: list[int]
    bottomless: bool
    """On a short screen launches compound without limit. The list then ends where one step clears the whole screen."""


def inherited_velocities(level: Level) -> Inherited:
    """Everything that a flap and gravity can give, and whatever is left by a crash during an episode's launch."""
    track = rules.pipe_track(level)[0]
    flown = _after_a_flap(level, track[0])
    found, waiting = set(flown), list(flown)
    while waiting:
        for left in _launch_crashes(level, track, waiting.pop()) - found:
            if left < -level.height:
                return Inherited(list(range(-level.height, max(flown) + 1)), bottomless=True)
            found.add(left)
            waiting.append(left)
    return Inherited(sorted(found), bottomless=False)


def _after_a_flap(level: Level, xs: rules.Triple) -> set[int]:
    def move(velocity: float, wing: float, flap: bool) -> tuple[float, float]:
        return rules.step(level.floats, (1.0, velocity, wing), xs, xs, flap)[0][1:]

    found: set[tuple[float, float]] = set()
    new = {move(0.0, rules.GLIDING, True)}
    while new:
        found |= new
        new = {move(velocity, wing, flap) for velocity, wing in new for flap in (False, True)} - found
    return {int(velocity) for velocity, _ in found}


def _launch_crashes(level: Level, track: list[rules.Triple], velocity: int) -> set[int]:
    """What a bird that never flaps can leave behind while it is still rising."""
    bird, _ = rules.start(level.floats, float(velocity))
    extremes = [(float(top),) * 3 for top in (level.tops[0], level.tops[-1])]
    left = set()
    for xs in track:
        steps = [rules.step(level.floats, bird, xs, tops, False) for tops in extremes]
        y, bird = bird[0], steps[0][0]
        if any(step[3] for step in steps):
            left.add(int(bird[1]))
        if bird[1] >= 0 or rules.step(level.floats, (y, 0.0, rules.GLIDING), track[0], track[0], False)[3]:
            break
    return left
