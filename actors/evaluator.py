"""The evaluator: scores policies in greedy games and checks whether they can crash."""

import math
import time
from collections.abc import Generator
from typing import Any

import numpy as np

from actors.settings import EvaluationSettings
from flappy_core.codec import pack
from flappy_core.errors import EnvError
from flappy_core.messages import EvaluationRequest, EvaluationResult
from flappy_core.policy.policy import Policy
from flappy_core.roles import EvaluatorRole
from flappy_games.game import MOST_COPIES, Game
from flappy_games.scoring import Match, Results, Scorer, child_seed

_SLICE_SECONDS = 0.25
_MOST_GAMES, _FEWEST_GAMES, _MOST_FAILURES = 100_000, 10, 5
_LONGEST_GAME, _LONGEST_CONFIRMATION = 4, 16  # times the steps that a ranking may take
# Standard errors. Two are too few: a run tries many policies, and 100 games may all miss a rare disaster.
_MARGIN = 3
_TRYING, _CONFIRMING, _REPORTING, _REHEARSING, _RANKING = range(5)  # no two of these share a game


class Evaluator(EvaluatorRole):
    """Works in short slices, so that a long check can be told from a hang and never delays an exit."""

    def __init__(
        self, game: Game, settings: EvaluationSettings, seed: np.random.SeedSequence, copies: int = MOST_COPIES
    ) -> None:
        self._game = game.for_evaluation()
        self._settings, self._seed = settings, seed
        self._scorer = Scorer(self._game, seed, copies)
        self._steps = 0
        self._errors: list[EnvError] = []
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
        began, settings, solved = time.monotonic(), self._settings, False
        if request.purpose == "check":
            rng = np.random.default_rng(self._stream(_REHEARSING, policy.updates))
            proof = yield from self._game.check(policy, settings.proof_states, rng)
            starts = b"" if proof.starts is None else pack(proof.starts)
            return EvaluationResult(
                policy.updates, proof=proof.as_dict(), starts=starts, seconds=time.monotonic() - began
            )
        self._steps, self._errors, ranking_steps, cut_at = 0, [], 0, None
        if request.purpose == "report":
            match = self._match(_REPORTING, policy, max(settings.episodes, request.games), batch=request.batch)
            results = yield from self._play(policy, match, request.seconds)
        else:
            match = self._ranking(request)
            results = yield from self._play(policy, match, in_turn=request.steps is not None)
            ranking_steps, cut_at = self._steps, match.max_steps if results.cut else None
            if request.target is not None:
                solved = yield from self._solves(policy, request.target, results, request)
        if self._game.settings.env_copies == 1:  # the actor needs it back
            self.close()
        return EvaluationResult(
            policy.updates,
            results.statistics() if results else {},
            solved,
            seconds=time.monotonic() - began,
            returns=results.returns,
            steps=self._steps,
            confirming_steps=self._steps - ranking_steps,
            errors=self._errors,
            cut_at=cut_at,
        )

    def _ranking(self, request: EvaluationRequest) -> Match:
        settings, steps, scoring = self._settings, request.steps, self._game.scoring
        games, cap = settings.picking_episodes, request.cap or scoring.max_score
        if steps is None:
            return Match(self._stream(_RANKING), games or settings.episodes, cap)
        cuts = not scoring.whole and _LONGEST_GAME * steps < (scoring.max_steps or math.inf)
        longest = _LONGEST_GAME * steps if cuts else None
        return Match(self._stream(_RANKING), games or _MOST_GAMES, cap, longest, lambda r: r.steps >= steps, batch=8)

    def _match(self, purpose: int, policy: Policy, games: int, **more: Any) -> Match:
        return Match(self._stream(purpose, policy.updates), games, self._game.scoring.max_score, **more)

    def _solves(
        self, policy: Policy, target: float, ranked: Results, request: EvaluationRequest
    ) -> Generator[float, None, bool]:
        """Every policy is ranked in the same games, which may happen to be hard, so a near miss gets fresh ones."""
        whole, episodes = self._game.scoring.max_score, self._settings.episodes
        share = request.cap / whole if request.cap and whole else 1.0  # the least of a whole game's score that it shows
        if ranked.mean + 2 * ranked.error < target * share:
            return False
        if request.steps is None and ranked.mean < target:
            trying = self._match(_TRYING, policy, len(ranked), needed=target)
            tried = yield from self._play(policy, trying, request.seconds)
            if len(tried) < len(ranked) or tried.mean < target:
                return False
        if request.steps is not None and ranked.cut and ranked.mean < 0:  # it may have much more to lose
            return False
        most_steps = _LONGEST_CONFIRMATION * (request.steps or 0)

        def is_clear(results: Results) -> bool:
            """Noisy scores need more than `episodes` games, or a weak policy would pass by luck."""
            if len(results) < episodes:
                return request.steps is not None and len(results) >= 5 and results.mean + results.error < target
            # Looking after every game would give luck that many more chances.
            is_above = len(results) % episodes == 0 and results.mean >= target + _MARGIN * results.error
            return is_above or results.mean < target or results.steps >= most_steps

        match = self._match(_CONFIRMING, policy, _MOST_GAMES, enough=is_clear, batch=episodes, needed=target)
        results = yield from self._play(policy, match, request.seconds)
        if request.steps is None and len(results) >= episodes:
            return results.mean >= target
        return len(results) >= min(_FEWEST_GAMES, episodes) and results.mean - _MARGIN * results.error >= target

    def _stream(self, *key: int) -> np.random.SeedSequence:
        return child_seed(self._seed, *key)

    def _play(
        self, policy: Policy, match: Match, seconds: float = math.inf, in_turn: bool = False
    ) -> Generator[float, None, Results]:
        """An environment that fails now and then gets new copies, so that it cannot keep a long match from ending."""
        results, deadline, failures, self._scorer.lost = Results(), time.monotonic() + seconds, 0, 0
        while True:
            before = len(results)
            try:
                for share in self._scorer.play(policy, match, results, in_turn):
                    if time.monotonic() > deadline:
                        break
                    yield share
            except EnvError as error:
                if (failures := 1 if len(results) > before else failures + 1) >= _MOST_FAILURES:
                    raise
                self._errors.append(error)
                self._scorer.close()
                self._scorer.lost += 1
            else:
                self._steps += results.steps
                return results

    def close(self) -> None:
        self._scorer.close()
