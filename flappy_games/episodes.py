"""Keeps the score and the length of each game's episode, for training, evaluating and watching alike."""

import numpy as np

from flappy_core.kernels import kernel
from flappy_core.transitions import IDLE, ONGOING, TERMINATED, TRUNCATED
from flappy_games.engine import Step

NO_LIMIT = np.iinfo(np.int64).max


class Episodes:
    def __init__(self, games: int, unscored: float, max_steps: int | None, max_score: float | None = None) -> None:
        """`unscored` is the engine's `unscored_terminal_reward`. Either limit truncates an episode."""
        self._unscored, self._max_score = float(unscored), np.inf if max_score is None else float(max_score)
        self._none = np.zeros(games, np.bool_)
        self.lengths, self.scores = np.zeros(games, np.int64), np.zeros(games)
        self.limits = np.full(games, max_steps or NO_LIMIT)
        self.uncounted = np.zeros(games, np.bool_)
        """Games whose episode is left out of `final_scores` and `totals`."""
        self.endings, self.ended = np.zeros(games, np.int32), np.zeros(games, np.bool_)
        """How the last step ended in each game, and which of them need a reset."""
        self.final_scores = np.zeros(games)
        """Of each game's latest episode that counted."""
        self.totals = np.zeros(4)
        """The episodes that counted, their scores, their lengths, and those of them that terminated."""

    def record(self, step: Step) -> int:
        """Gives how many episodes the step ended."""
        return _record(
            step.rewards,
            step.terminated,
            self._none if step.truncated is None else step.truncated,
            self._none if step.idle is None else step.idle,
            self._unscored,
            self._max_score,
            self.lengths,
            self.scores,
            self.limits,
            self.uncounted,
            self.endings,
            self.ended,
            self.final_scores,
            self.totals,
        )

    def arrays(self) -> dict[str, np.ndarray]:
        """The state of the episodes under way, by the names that checkpoints store it under."""
        return {"lengths": self.lengths, "scores": self.scores, "limits": self.limits, "uncounted": self.uncounted}


@kernel
def _record(
    rewards: np.ndarray,
    terminated: np.ndarray,
    truncated: np.ndarray,
    idle: np.ndarray,
    unscored: float,
    max_score: float,
    lengths: np.ndarray,
    scores: np.ndarray,
    limits: np.ndarray,
    uncounted: np.ndarray,
    endings: np.ndarray,
    ended: np.ndarray,
    final_scores: np.ndarray,
    totals: np.ndarray,
) -> int:
    count = 0
    for game in range(len(rewards)):
        endings[game], ended[game] = IDLE if idle[game] else ONGOING, False
        if idle[game]:
            continue
        lengths[game] += 1
        scores[game] += rewards[game] - unscored * terminated[game]
        if terminated[game] or truncated[game] or lengths[game] >= limits[game] or scores[game] >= max_score:
            endings[game], ended[game] = TERMINATED if terminated[game] else TRUNCATED, True
            if not uncounted[game]:
                final_scores[game] = scores[game]
                totals[0] += 1
                totals[1] += scores[game]
                totals[2] += lengths[game]
                totals[3] += terminated[game]
            lengths[game], scores[game] = 0, 0.0
            count += 1
    return count
