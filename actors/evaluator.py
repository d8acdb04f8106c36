"""The evaluator: scores policies in greedy games and checks whether they can crash."""

import math
import time
from collections.abc import Generator
from contextlib import closing
from typing import Any

import numpy as np

from actors.settings import EvaluationSettings
from flappy_core.codec import pack
from flappy_core.messages import Exam, Questions
from flappy_core.policy.policy import Policy
from flappy_games.catalog import make_engine, protocol
from flappy_games.scoring import play_games
from flappy_games.settings import GameSettings

_SLICE_SECONDS = 0.25
_TRYING, _CONFIRMING, _REPORTING, _REHEARSING, _RANKING = range(5)  # no two of these share a game


class Evaluator:
    """Works in short slices, so that a long check can be told from a hang and never delays an exit."""

    def __init__(self, game: GameSettings, settings: EvaluationSettings, seed: np.random.SeedSequence) -> None:
        # The engines agree step for step, and real PLE would take minutes over each evaluation.
        self._game = game.model_copy(update={"engine": "fast"})
        self._settings, self._seed = settings, seed
        self._work: Generator[float, None, Exam] | None = None

    def begin(self, policy: bytes, questions: Questions) -> Exam | None:
        self._work = self._examine(Policy.unpack(policy), questions)
        return self.go_on()

    def go_on(self) -> Exam | None:
        """The exam, or None if it needs another call."""
        assert self._work is not None
        deadline = time.monotonic() + _SLICE_SECONDS
        try:
            while time.monotonic() < deadline:
                next(self._work)
        except StopIteration as finished:
            return finished.value
        return None

    def _examine(self, policy: Policy, questions: Questions) -> Generator[float, None, Exam]:
        began, settings = time.monotonic(), self._settings
        if questions.purpose == "check":
            from flappy_games.flappy.proof.check import check

            rng = np.random.default_rng(self._stream(_REHEARSING, policy.updates))
            result = yield from check(policy, self._game.level, settings.proof_states, rng)
            starts = b"" if result.starts is None else pack(result.starts)
            return Exam(policy.updates, proof=result.as_dict(), starts=starts, seconds=time.monotonic() - began)
        solved = False
        if questions.purpose == "report":
            scores = yield from self._play(policy, settings.episodes, self._stream(_REPORTING, policy.updates))
        else:
            games = settings.picking_episodes or settings.episodes
            scores = yield from self._play(policy, games, self._stream(_RANKING), questions.cap)
            if questions.target is not None:
                solved = yield from self._solves(policy, questions.target, scores, questions.cap)
        return Exam(policy.updates, scores, solved, seconds=time.monotonic() - began)

    def _solves(
        self, policy: Policy, target: float, ranked: dict[str, Any], cap: float | None
    ) -> Generator[float, None, bool]:
        """Every policy is ranked in the same games, which may happen to be hard, so a near miss gets fresh ones."""
        whole = protocol(self._game).max_score
        share = cap / whole if cap and whole else 1.0  # the least of a whole game's score that a capped one shows
        if ranked["mean"] + 2 * ranked["std"] / math.sqrt(ranked["episodes"]) < target * share:
            return False
        sets = {} if ranked["mean"] >= target else {_TRYING: ranked["episodes"]}
        for purpose, games in (sets | {_CONFIRMING: self._settings.episodes}).items():
            scores = yield from self._play(policy, games, self._stream(purpose, policy.updates), needed=target)
            if scores["mean"] < target:
                return False
        return True

    def _stream(self, *key: int) -> np.random.SeedSequence:
        return np.random.SeedSequence(self._seed.entropy, spawn_key=(*self._seed.spawn_key, *key))

    def _play(
        self,
        policy: Policy,
        games: int,
        seed: np.random.SeedSequence,
        cap: float | None = None,
        needed: float | None = None,
    ) -> Generator[float, None, dict[str, Any]]:
        max_score, max_steps, _ = protocol(self._game)
        with closing(make_engine(self._game, games, seed)) as engine:
            return (yield from play_games(policy, engine, cap or max_score, max_steps, needed))
