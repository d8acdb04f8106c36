"""The evaluator: scores policies in greedy games and checks whether they can crash."""

import math
import time
from collections.abc import Generator
from contextlib import closing
from typing import Any

import numpy as np

from actors.games.catalog import make_engine, protocol
from actors.games.settings import GameSettings
from actors.scoring import play_games
from actors.settings import EvaluationSettings
from flappy_core.codec import pack
from flappy_core.messages import Exam, Questions
from flappy_core.policy import Policy

_SLICE_SECONDS = 0.25
_PICKING, _CONFIRMING, _REPORTING, _REHEARSING = range(4)  # no two of these share a game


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
        scores: dict[str, Any] | None
        proof = None
        solved, starts, began, target = False, b"", time.monotonic(), questions.target
        needed = None if questions.score else math.inf if target is None else target
        scores = yield from self._play(policy, _REPORTING if questions.held_out else _PICKING, needed)
        if "cut_short" in scores:
            scores = None
        elif target is not None and scores["mean"] >= target:
            solved = (yield from self._play(policy, _CONFIRMING, target))["mean"] >= target
        if questions.prove_from is not None and (scores is None or scores["mean"] >= questions.prove_from):
            from actors.proof.check import check

            rng = np.random.default_rng(self._stream(policy, _REHEARSING))
            result = yield from check(policy, self._game.level, self._settings.proof_states, rng)
            proof = result.as_dict()
            starts = b"" if result.starts is None else pack(result.starts)
        return Exam(policy.updates, scores, solved, proof, starts, time.monotonic() - began)

    def _stream(self, policy: Policy, purpose: int) -> np.random.SeedSequence:
        return np.random.SeedSequence(self._seed.entropy, spawn_key=(*self._seed.spawn_key, purpose, policy.updates))

    def _play(
        self, policy: Policy, purpose: int, needed: float | None = None
    ) -> Generator[float, None, dict[str, Any]]:
        max_score, max_steps, _ = protocol(self._game)
        games = (purpose == _PICKING and self._settings.picking_episodes) or self._settings.episodes
        with closing(make_engine(self._game, games, self._stream(policy, purpose))) as engine:
            return (yield from play_games(policy, engine, max_score, max_steps, needed))
