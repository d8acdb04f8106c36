"""The actor: plays many games with its own epsilon and turns them into transitions."""

from typing import Any

import numpy as np

from actors.exploration import epsilon, with_noise
from actors.n_step import CRASHED, IDLE, ONGOING, TIMED_OUT, Window
from actors.settings import ActorSettings, ExplorationSettings
from flappy_core.codec import pack, unpack
from flappy_core.errors import DivergedError, FlappyError
from flappy_core.kernels import kernel
from flappy_core.messages import PlayReport, Progress
from flappy_core.policy.policy import Policy
from flappy_games.catalog import make_engine, potential
from flappy_games.settings import GameSettings

_NO_LIMIT = np.iinfo(np.int64).max
_EPISODE = ("_lengths", "_scores", "_limits", "_rehearsing")


class Actor:
    def __init__(
        self,
        game: GameSettings,
        settings: ActorSettings,
        exploration: ExplorationSettings,
        *,
        index: int,
        actors: int,
        games: int,
        steps: int,
        seed: np.random.SeedSequence,
    ) -> None:
        """Actor `index` of `actors`, which plays `steps` steps of `games` games for each message."""
        self._game, self._settings, self._exploration = game, settings, exploration
        self._index, self._actors = index, actors
        engine_seed, own_seed = seed.spawn(2)
        self._rng = np.random.default_rng(own_seed)
        self._engine = make_engine(game, games, engine_seed, training=True)
        self._window = Window(steps, games, self._engine.observations.shape[1], settings.n_step, settings.discount)
        self._lengths = np.zeros(games, np.int64)
        self._scores = np.zeros(games)
        self._rehearsing = np.zeros(games, np.bool_)
        self._limits = np.full(games, settings.time_limit or _NO_LIMIT)
        self._none = np.zeros(games, np.bool_)

    def play(self, weights: bytes, progress: Progress, starts: bytes | None = None) -> tuple[PlayReport, bytes]:
        """Fill one message with the given weights. `starts` are states worth rehearsing from."""
        policy = with_noise(Policy.unpack(weights), self._rng)
        rate = epsilon(self._exploration, self._index, self._actors, progress)
        engine, window = self._engine, self._window
        if self._game.curriculum_steps:
            engine.set_difficulty(min(progress.steps / self._game.curriculum_steps, 1))
        rehearsals = None if starts is None else unpack(starts)

        first = window.filled
        draws = self._rng.random((window.length - first, len(self._lengths)))
        totals = np.zeros(3)  # episodes, their scores, their lengths
        ended = np.empty_like(self._none)
        values = policy.values(engine.observations)
        for t in range(first, window.length):
            window.observations[t] = engine.observations
            _choose(values, rate, draws[t - first], window.actions[t], window.values[t])
            step = engine.step(window.actions[t])
            window.next_observations[t] = engine.observations
            window.rewards[t] = step.rewards
            finished = _account(
                window.rewards[t],
                step.crashed,
                self._none if step.timed_out is None else step.timed_out,
                self._none if step.idle is None else step.idle,
                engine.unscored_crash_reward,
                self._lengths,
                self._scores,
                self._limits,
                self._rehearsing,
                window.endings[t],
                ended,
                totals,
            )
            if finished:
                self._restart(ended, rehearsals)
            values = policy.values(engine.observations)
            values.max(0, out=window.next_values[t])
        window.filled = window.length

        played = slice(first, None)
        if (cut := window.endings[played] == TIMED_OUT).any():  # their next observation is not the one after the reset
            window.next_values[played][cut] = policy.values(window.next_observations[played][cut]).max(0)
        self._shape_rewards(played)
        transitions = window.flush()
        if not np.isfinite(transitions.rows).all():
            raise FlappyError(f"{self._game.env} gave an observation or a reward that is NaN or infinite")
        if not np.isfinite(transitions.priorities).all():
            raise DivergedError("the Q-values are no longer finite. Lower learner.learning_rate.")
        report = PlayReport(
            len(transitions.rows), int(totals[0]), float(totals[1]), int(totals[2]), rate, policy.updates
        )
        return report, transitions.pack()

    def _restart(self, ended: np.ndarray, starts: np.ndarray | None) -> None:
        self._engine.reset(ended)
        self._limits[ended] = self._settings.time_limit or _NO_LIMIT
        self._rehearsing[ended] = False
        if starts is not None:
            # The same share of every actor's games, and for an actor with few games the same share of the actors.
            share = int(self._settings.rehearsal * len(ended) + self._index * 0.618 % 1)
            chosen = ended.copy()
            chosen[share:] = False
            if count := np.count_nonzero(chosen):
                self._engine.place(chosen, starts[self._rng.integers(len(starts), size=count)])
                self._limits[chosen] = self._settings.rehearsal_steps
                self._rehearsing[chosen] = True

    def _shape_rewards(self, played: slice) -> None:
        """Scores were counted before this, so they stay unshaped."""
        window, settings = self._window, self._settings
        alive = window.endings[played] != CRASHED
        if settings.reward_scale != 1:
            window.rewards[played] *= settings.reward_scale
        if settings.survival_bonus:
            window.rewards[played] += settings.survival_bonus * alive
        if settings.centring_bonus:
            before = potential(window.observations[played])
            after = potential(window.next_observations[played]) * alive
            window.rewards[played] += settings.centring_bonus * (settings.discount * after - before)

    def get_state(self) -> bytes:
        state: dict[str, Any] = {name: getattr(self, name) for name in _EPISODE}
        parts = {"engine": self._engine.get_state(), "window": self._window.get_state()}
        return pack(state | parts | {"rng": self._rng.bit_generator.state})

    def set_state(self, data: bytes) -> None:
        state = unpack(data)
        if state["engine"] is None:
            return  # these games cannot be saved, so they start afresh
        self._rng.bit_generator.state = state["rng"]
        self._engine.set_state(state["engine"])
        self._window.set_state(state["window"])
        for name in _EPISODE:
            getattr(self, name)[:] = state[name]

    def close(self) -> None:
        self._engine.close()


@kernel
def _choose(values: np.ndarray, rate: float, draws: np.ndarray, actions: np.ndarray, taken: np.ndarray) -> None:
    """Epsilon-greedy. A draw below the rate is uniform below it, so it also picks the random action."""
    count = len(values)
    for game in range(len(draws)):
        action = 0
        if draws[game] < rate:
            action = min(int(draws[game] / rate * count), count - 1)
        else:
            for other in range(1, count):
                if values[other, game] > values[action, game]:
                    action = other
        actions[game], taken[game] = action, values[action, game]


@kernel
def _account(
    rewards: np.ndarray,
    crashed: np.ndarray,
    timed_out: np.ndarray,
    idle: np.ndarray,
    unscored: float,
    lengths: np.ndarray,
    scores: np.ndarray,
    limits: np.ndarray,
    rehearsing: np.ndarray,
    endings: np.ndarray,
    ended: np.ndarray,
    totals: np.ndarray,
) -> int:
    """Record how each game's step ended, add finished episodes to `totals`, and count the games that need a reset."""
    count = 0
    for game in range(len(rewards)):
        endings[game], ended[game] = IDLE if idle[game] else ONGOING, False
        if idle[game]:
            continue
        lengths[game] += 1
        scores[game] += rewards[game] - unscored * crashed[game]
        if crashed[game] or timed_out[game] or lengths[game] >= limits[game]:
            endings[game], ended[game] = CRASHED if crashed[game] else TIMED_OUT, True
            if not rehearsing[game]:
                totals[0] += 1
                totals[1] += scores[game]
                totals[2] += lengths[game]
            lengths[game], scores[game] = 0, 0.0
            count += 1
    return count
