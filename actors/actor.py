"""The actor: plays many games with its own epsilon and turns them into transitions."""

import math
import time
from functools import lru_cache

import numpy as np

from actors.choosing import choose
from actors.exploration import epsilon
from actors.n_step import NStepBuffer
from actors.settings import ActorSettings, ExplorationSettings
from flappy_core.codec import pack, unpack
from flappy_core.compression import compress
from flappy_core.errors import DivergedError, FlappyError
from flappy_core.masks import legal_values
from flappy_core.messages import PlayLimits, PlayReport, Progress, Transitions
from flappy_core.policy.policy import Policy
from flappy_core.roles import ActorRole
from flappy_core.spec import ObservationSpec
from flappy_core.transitions import ONGOING, TERMINATED, TRUNCATED, as_records
from flappy_games.episodes import NO_LIMIT, Episodes
from flappy_games.game import Game

_unpacked = lru_cache(maxsize=1)(Policy.unpack)  # the same weights often serve several messages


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
        first_index: int = 0,
        compressed: bool = False,
    ) -> None:
        """Actor `index` of `actors`, which plays `steps` steps of `games` games for each message.

        Its copies of an environment are numbered from `first_index`.
        """
        self._game, self._settings, self._exploration = game, settings, exploration
        self._index, self._actors, self._compressed = index, actors, compressed
        engine_seed, own_seed = seed.spawn(2)
        self._rng = np.random.default_rng(own_seed)
        sleeping = None if game.steps_together else game.sleeping_engine(games, engine_seed, first_index)
        self._engine = engine = sleeping or game.engine(games, engine_seed, training=True)
        self._sleeps, self._awake = sleeping is not None, 0 if sleeping else games
        self._has_time_for_more = True
        mask_size = 0 if engine.masks is None else engine.masks.shape[1]
        self._buffer = NStepBuffer(
            steps, games, engine.spec, settings.n_step, settings.discount, mask_size, settings.cut_returns
        )
        self._episodes = Episodes(games, engine.unscored_terminal_reward, settings.time_limit)
        self._persistent = np.zeros(games, np.bool_)
        self._held = np.zeros((games, 2), np.int64)  # each game's random action, and the steps for which it stays

    def play(
        self, weights: bytes, progress: Progress, starts: bytes | None = None, limits: PlayLimits | None = None
    ) -> tuple[PlayReport, bytes]:
        buffer, policy = self._buffer, _unpacked(weights).with_noise(self._rng)
        rate = epsilon(self._exploration, self._index, self._actors, progress)
        if curriculum := self._game.settings.curriculum_steps:
            self._engine.set_difficulty(min(progress.steps / curriculum, 1))
        self._episodes.totals[:] = 0
        steps, deadline = buffer.length - buffer.filled, time.monotonic() + (limits.seconds if limits else math.inf)
        with self._engine.playing():
            self._wake(limits.games if limits else len(self._held))
            steps = min(steps, max(limits.transitions // self._awake, 1)) if limits else steps
            self._shape_rewards(self._fill(policy, rate, None if starts is None else unpack(starts), steps, deadline))
        self._has_time_for_more = time.monotonic() < deadline
        transitions = buffer.flush()
        if not np.isfinite(transitions.priorities).all():
            if not np.isfinite(as_records(transitions.rows, buffer.record)["return"]).all():
                raise FlappyError(f"the rewards of {self._game} add up to more than a float32 holds")
            raise DivergedError("the Q-values are no longer finite. Lower learner.learning_rate.")
        if self._compressed:
            transitions = Transitions(compress(transitions.rows), transitions.priorities)
        episodes, scores, lengths, _ = self._episodes.totals.tolist()
        counts = len(transitions.rows), int(episodes), scores, int(lengths)
        return PlayReport(*counts, rate, policy.updates, self._engine.take_info()), transitions.pack()

    def _wake(self, games: int) -> None:
        """One more at a time, and only while messages fill quickly: more copies do nothing for a slow environment."""
        if self._awake < games and (self._has_time_for_more or not self._awake):
            self._engine.wake(self._awake)
            self._awake += 1

    def _fill(self, policy: Policy, rate: float, starts: np.ndarray | None, steps: int, deadline: float) -> slice:
        """Play into the buffer, and give the steps of it that are new."""
        engine, buffer, episodes = self._engine, self._buffer, self._episodes
        first, masks = buffer.filled, engine.masks
        draws = self._rng.random((steps, len(episodes.ended)))
        ways = rate, self._settings.cut_returns, self._persistent, self._held
        values = legal_values(policy.values(engine.observations), masks)
        best_values = np.empty_like(buffer.next_values[0])  # `choose` finds these for the step before
        for t in range(first, first + steps):
            buffer.observations[t] = engine.observations
            if masks is not None:
                buffer.masks[t] = masks
            choose(values, draws[t - first], *ways, buffer.actions[t], buffer.values[t], buffer.cuts[t], best_values)
            step = engine.step(buffer.actions[t])
            buffer.next_observations[t], buffer.rewards[t] = engine.observations, step.rewards
            if masks is not None:
                buffer.next_masks[t] = masks
            if episodes.record(step):
                self._restart(episodes.ended, starts)
            buffer.endings[t], buffer.filled = episodes.endings, t + 1
            if step.life_lost is not None and self._settings.episodic_life:
                buffer.endings[t, step.life_lost] = TERMINATED
            values, best_values = legal_values(policy.values(engine.observations), masks), buffer.next_values[t]
            if time.monotonic() > deadline:
                break
        values.max(0, out=best_values)
        played = slice(first, buffer.filled)
        if (cut := buffer.endings[played] == TRUNCATED).any():  # their next observation is not the one after the reset
            values = policy.values(buffer.next_observations[played][cut])
            buffer.next_values[played][cut] = legal_values(
                values, None if masks is None else buffer.next_masks[played][cut]
            ).max(0)
        return played

    def _restart(self, ended: np.ndarray, starts: np.ndarray | None) -> None:
        episodes = self._episodes
        self._engine.reset(ended)
        if share := self._exploration.persistence:
            self._held[ended], self._persistent[ended] = 0, self._rng.random(np.count_nonzero(ended)) < share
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
        if settings.clip_rewards:
            np.clip(buffer.rewards[played], -1, 1, out=buffer.rewards[played])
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
        parts |= {"exploration": {"held": self._held, "persistent": self._persistent}}
        return pack(parts | {"engine": self._engine.get_state(), "rng": self._rng.bit_generator.state})

    def set_state(self, data: bytes) -> None:
        state = unpack(data)
        if state["engine"] is None:
            return  # these games cannot be saved, so they start afresh
        self._rng.bit_generator.state = state["rng"]
        if exploration := state.get("exploration"):
            self._held[:], self._persistent[:] = exploration["held"], exploration["persistent"]
        self._engine.set_state(state["engine"])
        self._buffer.set_state(state["n_step"])
        for name, array in self._episodes.arrays().items():
            array[:] = state["episodes"][name]

    def close(self) -> None:
        self._engine.close()
        if self._sleeps:  # its episodes end here
            last = self._buffer.endings[: self._buffer.filled][-1:]
            last[last == ONGOING] = TRUNCATED
            self._awake = self._episodes.lengths[:] = self._episodes.scores[:] = 0


def precompile() -> None:
    """Run the actor's own kernels once, with no game."""
    buffer = NStepBuffer(2, 2, ObservationSpec.vector(2), n=1, discount=1.0, cut_loops=True)
    held = np.zeros((2, 2), np.int64)
    results = buffer.actions[0], buffer.values[0], buffer.cuts[0], buffer.next_values[0]
    choose(buffer.values, np.zeros(2), 0.0, False, buffer.cuts[1], held, *results)
    buffer.filled = 2
    buffer.flush()
