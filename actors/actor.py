"""The actor: plays many games with its own epsilon and turns them into transitions."""

import numpy as np

from actors.exploration import epsilon
from actors.n_step import NStepBuffer
from actors.settings import ActorSettings, ExplorationSettings
from flappy_core.codec import pack, unpack
from flappy_core.errors import DivergedError, FlappyError
from flappy_core.kernels import kernel
from flappy_core.messages import PlayReport, Progress
from flappy_core.policy.policy import Policy
from flappy_core.roles import ActorRole
from flappy_core.spec import ObservationSpec
from flappy_core.transitions import TERMINATED, TRUNCATED, as_records
from flappy_games.episodes import NO_LIMIT, Episodes
from flappy_games.game import Game


class Actor(ActorRole):
    def __init__(
        self,
        game: Game,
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
        self._engine = game.engine(games, engine_seed, training=True)
        self._buffer = NStepBuffer(steps, games, self._engine.spec, settings.n_step, settings.discount)
        self._episodes = Episodes(games, self._engine.unscored_terminal_reward, settings.time_limit)

    def play(self, weights: bytes, progress: Progress, starts: bytes | None = None) -> tuple[PlayReport, bytes]:
        policy = Policy.unpack(weights).with_noise(self._rng)
        rate = epsilon(self._exploration, self._index, self._actors, progress)
        if curriculum := self._game.settings.curriculum_steps:
            self._engine.set_difficulty(min(progress.steps / curriculum, 1))
        self._episodes.totals[:] = 0
        self._shape_rewards(self._fill(policy, rate, None if starts is None else unpack(starts)))
        transitions = self._buffer.flush()
        if not np.isfinite(transitions.priorities).all():
            if not np.isfinite(as_records(transitions.rows, self._buffer.spec)["return"]).all():
                raise FlappyError(f"the rewards of {self._game} add up to more than a float32 holds")
            raise DivergedError("the Q-values are no longer finite. Lower learner.learning_rate.")
        episodes, scores, lengths, _ = self._episodes.totals.tolist()
        report = PlayReport(len(transitions.rows), int(episodes), scores, int(lengths), rate, policy.updates)
        return report, transitions.pack()

    def _fill(self, policy: Policy, rate: float, starts: np.ndarray | None) -> slice:
        """Play until the buffer is full, and give the steps of it that are new."""
        engine, buffer, episodes = self._engine, self._buffer, self._episodes
        first = buffer.filled
        draws = self._rng.random((buffer.length - first, len(episodes.ended)))
        values = policy.values(engine.observations)
        for t in range(first, buffer.length):
            buffer.observations[t] = engine.observations
            _choose(values, rate, draws[t - first], buffer.actions[t], buffer.values[t])
            step = engine.step(buffer.actions[t])
            buffer.next_observations[t], buffer.rewards[t] = engine.observations, step.rewards
            if episodes.record(step):
                self._restart(episodes.ended, starts)
            buffer.endings[t] = episodes.endings
            values = policy.values(engine.observations)
            values.max(0, out=buffer.next_values[t])
        buffer.filled, played = buffer.length, slice(first, None)
        if (cut := buffer.endings[played] == TRUNCATED).any():  # their next observation is not the one after the reset
            buffer.next_values[played][cut] = policy.values(buffer.next_observations[played][cut]).max(0)
        return played

    def _restart(self, ended: np.ndarray, starts: np.ndarray | None) -> None:
        episodes = self._episodes
        self._engine.reset(ended)
        episodes.limits[ended], episodes.uncounted[ended] = self._settings.time_limit or NO_LIMIT, False
        if starts is not None:
            # The same share of every actor's games, and for an actor with few games the same share of the actors.
            share = int(self._settings.rehearsal * len(ended) + self._index * 0.618 % 1)
            chosen = ended.copy()
            chosen[share:] = False
            if count := np.count_nonzero(chosen):
                self._engine.start(chosen, starts[self._rng.integers(len(starts), size=count)])
                episodes.limits[chosen], episodes.uncounted[chosen] = self._settings.rehearsal_steps, True

    def _shape_rewards(self, played: slice) -> None:
        """Scores were counted before this, so they stay unshaped."""
        buffer, settings = self._buffer, self._settings
        alive = buffer.endings[played] != TERMINATED
        if settings.reward_scale != 1:
            buffer.rewards[played] *= settings.reward_scale
        if settings.survival_bonus:
            buffer.rewards[played] += settings.survival_bonus * alive
        if settings.centring_bonus:
            before = self._game.potential(buffer.observations[played])
            after = self._game.potential(buffer.next_observations[played]) * alive
            buffer.rewards[played] += settings.centring_bonus * (settings.discount * after - before)

    def get_state(self) -> bytes:
        parts = {"episodes": self._episodes.arrays(), "n_step": self._buffer.get_state()}
        return pack(parts | {"engine": self._engine.get_state(), "rng": self._rng.bit_generator.state})

    def set_state(self, data: bytes) -> None:
        state = unpack(data)
        if state["engine"] is None:
            return  # these games cannot be saved, so they start afresh
        self._rng.bit_generator.state = state["rng"]
        self._engine.set_state(state["engine"])
        self._buffer.set_state(state["n_step"])
        for name, array in self._episodes.arrays().items():
            array[:] = state["episodes"][name]

    def close(self) -> None:
        self._engine.close()


def precompile() -> None:
    """Run the actor's own kernels once, with no game."""
    buffer = NStepBuffer(2, 2, ObservationSpec.vector(2), n=1, discount=1.0)
    _choose(buffer.values, 0.0, np.zeros(2), buffer.actions[0], buffer.values[0])
    buffer.filled = 2
    buffer.flush()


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
