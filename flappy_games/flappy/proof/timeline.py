"""Cuts the pipes' fixed track into stretches during which the same pipes matter.

A gap is independent of everything before it, so it can be chosen at the moment that it first matters and forgotten once
it no longer can. That keeps one or two gaps in a state instead of three.
"""

from dataclasses import dataclass
from itertools import groupby

import numpy as np

from flappy_games.flappy import rules
from flappy_games.flappy.level import Level


@dataclass(frozen=True, eq=False)
class Stretch:
    xs: list[rules.Triple]
    """The pipes' centres at each of its steps."""
    touching: np.ndarray
    """(steps, 3): the pipes that the bird can crash into."""
    pipes: tuple[int, ...]
    """The pipes that matter, in the order that the bird meets them."""
    carried: int
    """How many of them, from the first, already mattered in the stretch before."""


@dataclass(frozen=True, eq=False)
class Timeline:
    stretches: list[Stretch]
    loop: int
    """The stretch that follows the last."""

    def after(self, index: int) -> int:
        return index + 1 if index + 1 < len(self.stretches) else self.loop


def timeline(level: Level, pipes_seen: int) -> Timeline:
    track, recycled, loop = rules.pipe_track(level)
    touching = np.array([[_can_hit(level, xs, pipe) for pipe in range(3)] for xs in track])
    distances = np.array([[rules.distance(level.floats, x) for x in xs] for xs in track])
    passed = np.isinf(distances)
    matters = touching | (~passed & (distances.argsort(1).argsort(1) < pipes_seen))
    # On a narrow screen a passed pipe can be hit again once the next one is near.
    for step in [*reversed(range(len(track)))] * 2:
        later = step + 1 if step + 1 < len(track) else loop
        matters[step] |= passed[step] & passed[later] & matters[later]

    def key(step: int) -> tuple[bool, tuple[int, ...]]:
        return step >= loop, tuple(int(pipe) for pipe in np.argsort(track[step]) if matters[step, pipe])

    stretches: list[Stretch] = []
    before: set[int] = set()
    first_looping = 0
    for (looping, pipes), group in groupby(range(len(track)), key):
        steps = list(group)
        stretches.append(Stretch([track[step] for step in steps], touching[steps], pipes, len(before & set(pipes))))
        before = set(pipes) - {recycled[steps[-1]]}
        first_looping += not looping
    return Timeline(stretches, first_looping)


def _can_hit(level: Level, xs: rules.Triple, pipe: int) -> bool:
    """Ask the rules, with a bird in mid-air that fits every gap but this pipe's."""
    tops = (1000.0 * (pipe == 0), 1000.0 * (pipe == 1), 1000.0 * (pipe == 2))
    return rules.step((float(level.width), 1000.0, 500.0), (100.0, 0.0, rules.GLIDING), xs, tops, False)[3]
