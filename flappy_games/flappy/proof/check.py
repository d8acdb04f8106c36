"""Decides whether a policy can ever crash on a level. `Flappy.why_unprovable` says which policies it takes."""

from collections.abc import Generator
from dataclasses import dataclass, field
from itertools import product
from typing import Any, Literal

import numpy as np

from flappy_core.policy.policy import Policy
from flappy_games.flappy import rules
from flappy_games.flappy.engine import FlappyEngine
from flappy_games.flappy.level import Course, Level
from flappy_games.flappy.proof.reach import OutOfMemoryError, Search
from flappy_games.flappy.proof.rounding import GLIDE, Moves
from flappy_games.flappy.proof.velocities import inherited_velocities

_REPLAYS = 8  # crashes tried on the engine before near-ties take the blame
_MOST_CRASHES = 1000
_REHEARSED = 200


@dataclass(frozen=True, eq=False)
class Proof:
    verdict: Literal["proved", "refuted", "unknown"]
    level: Level
    states: int
    pipes_seen: int
    velocities: tuple[int, int]
    reason: str | None = None
    """Why the verdict is unknown."""
    course: Course | None = None
    """Where a refuted policy crashes."""
    crashes: int = 0
    starts: np.ndarray | None = field(default=None, repr=False)
    """States of the fast engine shortly before those crashes."""

    def as_dict(self) -> dict[str, Any]:
        return {
            "proved": self.verdict == "proved",
            "verdict": self.verdict,
            **self.level._asdict(),
            **{name: getattr(self, name) for name in ("states", "pipes_seen", "velocities", "reason", "crashes")},
            "course": self.course and self.course.as_dict(),
        }


def pipes_seen(policy: Policy) -> int:
    return 2 if policy.layers[0].matrix[:, 6:8].any() else 1


def check(
    policy: Policy, level: Level, max_states: int, rng: np.random.Generator | None = None
) -> Generator[float, None, Proof]:
    """Yields its progress often. With `rng` it goes on past the first crash, to gather states worth rehearsing."""
    velocities, bottomless = inherited_velocities(level)
    moves = Moves(policy, *_observation_bounds(level, velocities[0]))
    spent = 0

    def proof(verdict: Any, **details: Any) -> Proof:
        return Proof(verdict, level, spent, pipes_seen(policy), (velocities[0], velocities[-1]), **details)

    if moves.overflows:
        return proof("unknown", reason="the network's values could overflow float32")

    def own_moves(observations: np.ndarray) -> np.ndarray:
        return (policy.act(observations) + GLIDE).astype(np.uint8)

    doubt: dict[str, Any] = {}
    for follow in (moves, own_moves):
        search, before = Search(level, pipes_seen(policy), velocities, follow), spent
        try:
            for share in search.run():
                spent = before + search.states
                if len(search.crashes) >= (1 if rng is None else _MOST_CRASHES):
                    break
                if spent > max_states:
                    if search.crashes:
                        break
                    return proof("unknown", **{"reason": f"the budget of {max_states:,} states ran out"} | doubt)
                yield share
        except OutOfMemoryError:
            if not search.crashes:
                return proof("unknown", reason="the level has too many states to hold in memory")
        if not search.crashes:
            break
        found = {"crashes": len(search.crashes), "starts": None if rng is None else _starts(search, rng)}
        for crash in search.crashes[:: len(search.crashes) // _REPLAYS + 1]:
            course, steps = search.course(crash)
            if _crashes_on(policy, course, steps):
                return proof("refuted", course=course, **found)
        doubt = {"reason": "a near-tie between the actions, rounded the other way, leads to a crash", **found}
        if rng is not None:
            break  # training needs no course: it cannot keep this policy either way
    if doubt:
        return proof("unknown", **doubt)
    if bottomless and not _ignores_faster_launches(policy, level, velocities[0]):
        return proof("unknown", reason="inherited velocities have no limit on this level, and the policy sees them all")
    return proof("proved")


def _observation_bounds(level: Level, slowest: int) -> tuple[np.ndarray, np.ndarray]:
    fastest = slowest - 8
    far = 2 * level.width + 2 * rules.PIPE_WIDTH
    low, high = level.tops[0], level.tops[-1]
    pipe = [(0, far), (low, high), (low + level.pipe_gap, high + level.pipe_gap)]
    bounds = np.array([(fastest, level.height + 10), (fastest, 10), *pipe, *pipe], np.float64)
    return bounds[:, 0], bounds[:, 1]


def _starts(search: Search, rng: np.random.Generator) -> np.ndarray:
    crashes = search.crashes[:: len(search.crashes) // _REHEARSED + 1]
    return np.array([state for crash in crashes for state in search.run_ups(crash, rng)], np.float64)


def _engine_on(course: Course) -> FlappyEngine:
    engine = FlappyEngine(course.level, 1, np.random.SeedSequence(0))
    engine.follow(course)
    return engine


def _crashes_on(policy: Policy, course: Course, steps: int) -> bool:
    engine = _engine_on(course)
    return any(engine.step(policy.act(engine.observations)).terminated[0] for _ in range(steps))


def _ignores_faster_launches(policy: Policy, level: Level, slowest: int) -> bool:
    """Whether each feature that reads the velocity is already clipped, with room to spare, at the lowest checked."""
    features = policy.layers[0]
    slope = features.matrix[:, 1]
    for gaps in product((level.tops[0], level.tops[-1]), repeat=2):
        observation = _engine_on(Course(level, gaps, slowest + 1)).observations[0]
        sums = features.matrix @ np.append(observation, 1)
        if not ((slope == 0) | np.where(slope > 0, sums <= features.low, sums >= features.high)).all():
            return False
    return True
