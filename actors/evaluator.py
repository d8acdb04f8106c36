"""The evaluator: scores policies in greedy games and checks whether they can crash."""

import math
import time
from collections.abc import Generator
from contextlib import closing
from typing import Any

import numpy as np

from actors.settings import EvaluationSettings
from flappy_core.codec import pack
from flappy_core.messages import EvaluationRequest, EvaluationResult
from flappy_core.policy.policy import Policy
from flappy_core.roles import EvaluatorRole
from flappy_games.game import Game
from flappy_games.scoring import play_games

_SLICE_SECONDS = 0.25
_TRYING, _CONFIRMING, _REPORTING, _REHEARSING, _RANKING = range(5)  # no two of these share a game


class Evaluator(EvaluatorRole):
    """Works in short slices, so that a long check can be told from a hang and never delays an exit."""

    def __init__(self, game: Game, settings: EvaluationSettings, seed: np.random.SeedSequence) -> None:
        self._game = game.for_evaluation()
        self._settings, self._seed = settings, seed
        self._work: Generator[float, None, EvaluationResult] | None = None

    def begin(self, policy: bytes, request: EvaluationRequest) -> EvaluationResult | None:
        self._work = self._evaluate(Policy.unpack(policy), request)
        return self.go_on()

    def go_on(self) -> EvaluationResult | None:
        assert self._work is not None
        deadline = time.monotonic() + _SLICE_SECONDS
        try:
            while time.monotonic() < deadline:
                next(self._work)
        except StopIteration as finished:
            return finished.value
        return None

    def _evaluate(self, policy: Policy, request: EvaluationRequest) -> Generator[float, None, EvaluationResult]:
        began, settings = time.monotonic(), self._settings
        if request.purpose == "check":
            rng = np.random.default_rng(self._stream(_REHEARSING, policy.updates))
            result = yield from self._game.check(policy, settings.proof_states, rng)
            starts = b"" if result.starts is None else pack(result.starts)
            return EvaluationResult(
                policy.updates, proof=result.as_dict(), starts=starts, seconds=time.monotonic() - began
            )
        solved = False
        if request.purpose == "report":
            scores = yield from self._play(policy, settings.episodes, self._stream(_REPORTING, policy.updates))
        else:
            games = settings.picking_episodes or settings.episodes
            scores = yield from self._play(policy, games, self._stream(_RANKING), request.cap)
            if request.target is not None:
                solved = yield from self._solves(policy, request.target, scores, request.cap)
        return EvaluationResult(policy.updates, scores, solved, seconds=time.monotonic() - began)

    def _solves(
        self, policy: Policy, target: float, ranked: dict[str, Any], cap: float | None
    ) -> Generator[float, None, bool]:
        """Every policy is ranked in the same games, which may happen to be hard, so a near miss gets fresh ones."""
        whole = self._game.scoring.max_score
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
        max_score, max_steps, _ = self._game.scoring
        with closing(self._game.engine(games, seed)) as engine:
            return (yield from play_games(policy, engine, cap or max_score, max_steps, needed))
