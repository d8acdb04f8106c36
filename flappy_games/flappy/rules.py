"""The rules of PLE's Flappy Bird, written once for training, evaluation, drawing and the proof.

Everything is a float, as in PLE, and y grows downward. A level is (width, height, gap), a bird is (y, velocity, wing),
and the three pipes are their centres `xs` and the `tops` of their gaps, in PLE's fixed order.
"""

import math

import numpy as np

from flappy_core.kernels import kernel
from flappy_games.flappy.level import Level

Triple = tuple[float, float, float]

BIRD_WIDTH, BIRD_HEIGHT, PIPE_WIDTH, PIPE_SPEED = 34.0, 24.0, 52.0, 4.0
CRASH_REWARD = -5.0

# A flap lifts for two steps, and an episode starts with one that the player did not ask for.
GLIDING, THRUSTING, LAUNCHING = 0.0, 1.0, 2.0


@kernel(inline="always")
def bird_x(level: Triple) -> float:
    return np.trunc(level[0] * 0.2)


@kernel(inline="always")
def ground_y(level: Triple) -> float:
    return 0.79 * level[1]


@kernel(inline="always")
def start(level: Triple, velocity: float) -> tuple[Triple, Triple]:
    """The bird and the pipes' centres after a reset. PLE keeps the last episode's velocity."""
    width, height, _ = level
    first = width + PIPE_WIDTH
    return (np.trunc(height / 2), velocity, LAUNCHING), (first, first + width * 0.5, first + width)


@kernel(inline="always")
def step(level: Triple, bird: Triple, xs: Triple, tops: Triple, flap: bool) -> tuple[Triple, Triple, float, bool, int]:
    """One step: the bird, the centres, the reward, whether it crashed, and the pipe that needs a new gap (or -1)."""
    y, velocity, wing = bird
    x = bird_x(level)

    pending = wing != GLIDING
    if flap and y > -2 * BIRD_HEIGHT:
        velocity, pending = 0.0, True

    near0, hit0, point0, x0 = _pipe(level, x, y, xs[0], tops[0])
    near1, hit1, point1, x1 = _pipe(level, x, y, xs[1], tops[1])
    near2, hit2, point2, x2 = _pipe(level, x, y, xs[2], tops[2])
    # PLE tests every pipe that overlaps the bird as soon as any one pipe is near.
    crashed = ((near0 | near1 | near2) & (hit0 | hit1 | hit2)) | (y >= ground_y(level) - BIRD_HEIGHT) | (y <= 0)
    recycled = 0 if x0 > xs[0] else 1 if x1 > xs[1] else 2 if x2 > xs[2] else -1

    if wing != THRUSTING and velocity < 10:
        velocity += 1
    if wing != THRUSTING and pending:
        velocity, wing = velocity - 9, THRUSTING
    else:
        wing = GLIDING

    reward = point0 + point1 + point2 + (CRASH_REWARD if crashed else 0.0)
    return (y + velocity, velocity, wing), (x0, x1, x2), reward, crashed, recycled


@kernel(inline="always")
def _pipe(level: Triple, bird: float, y: float, x: float, top: float) -> tuple[bool, bool, float, float]:
    """Whether this pipe is near the bird, whether their boxes collide, the point that it gives, and its next centre."""
    width, _, gap = level
    left = x - PIPE_WIDTH / 2
    near = (left - 20 <= bird) & (bird < x + PIPE_WIDTH / 2)
    centre = math.copysign(np.floor(abs(x) + 0.5), x)  # pygame rounds a box's centre half away from zero
    overlaps = abs(centre - bird) < (PIPE_WIDTH + BIRD_WIDTH) / 2
    hit = overlaps & ((y <= top) | (y + BIRD_HEIGHT > top + gap))
    point = 1.0 if (left <= bird) & (bird < left + PIPE_SPEED) else 0.0
    if x < -PIPE_WIDTH:
        x = width + PIPE_WIDTH + width * 0.2
    return near, hit, point, x - PIPE_SPEED


@kernel(inline="always")
def distance(level: Triple, x: float) -> float:
    """From the bird to a pipe's far edge; infinite once it is passed."""
    ahead = x + PIPE_WIDTH / 2 - bird_x(level)
    return ahead if ahead > 0 else np.inf


@kernel(inline="always")
def observe(level: Triple, bird: Triple, xs: Triple, tops: Triple, out: np.ndarray, row: int) -> None:
    """Write PLE's eight values into a row of `out`."""
    a, b, c = (distance(level, xs[0]), tops[0]), (distance(level, xs[1]), tops[1]), (distance(level, xs[2]), tops[2])
    if b[0] < a[0]:
        a, b = b, a
    if c[0] < b[0]:
        b, c = c, b
    if b[0] < a[0]:
        a, b = b, a
    out[row, 0], out[row, 1] = bird[0], bird[1]
    out[row, 2], out[row, 3], out[row, 4] = a[0], a[1], a[1] + level[2]
    out[row, 5], out[row, 6], out[row, 7] = b[0], b[1], b[1] + level[2]


def pipe_track(level: Level) -> tuple[list[Triple], list[int], int]:
    """The pipes' centres at each step until they repeat, the pipe that each step recycles, and where the loop starts.

    Pipes move the same way whatever the bird does.
    """
    bird, xs = start(level.floats, 0.0)
    steps: dict[Triple, int] = {}
    recycled = []
    while xs not in steps:
        steps[xs] = len(steps)
        _, xs, _, _, pipe = step(level.floats, bird, xs, xs, False)
        recycled.append(pipe)
    return list(steps), recycled, steps[xs]


def always_two_pipes_ahead(level: Level) -> bool:
    return all(sum(distance(level.floats, x) < np.inf for x in xs) >= 2 for xs in pipe_track(level)[0])
