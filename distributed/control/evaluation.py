"""Decides what the evaluator is asked, keeps the best policy, and says when the goal is met.

Policies rank by a proof, then by having solved the game, then by their score in the same games under the same cap.
With `evaluation.share` a ranking is a number of steps, which doubles as the run grows, and two policies are compared
over the games that both had time for.
"""

import math
import statistics
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

from distributed.control.budgets import Budgets
from distributed.control.supervisor import Supervisor
from distributed.plan import Plan
from distributed.runtimes.roles import EVALUATOR, LEARNER, actor_name
from distributed.runtimes.runtime import PayloadLostError
from flappy_core.messages import EvaluationRequest, EvaluationResult
from flappy_core.roles import ActorRole, EvaluatorRole, LearnerRole, Payload
from flappy_games.game import SLOW_STEP

_WORTH_CHECKING = 5.0  # pipes; a worse policy crashes everywhere, and its crashes teach nothing
_SHORT_CAP = 200.0  # pipes; longer games would keep a run with a goal from looking for it
_EARLY_HALVINGS, _EARLIEST = 4, 32
_LEAST_STEPS, _STEPS_SHARE = 16, 1 / 6  # of what `evaluation.share` gives in the whole run so far, for one ranking
_CONFIRMING_SHARE = 0.25  # of the time that is left
# Steps of confirming that count as one of ranking, so that a near miss does not long put off the next look.
_CONFIRMING_DISCOUNT, _NATIVE_DISCOUNT = 4, 32


def early_evaluations(every: int) -> list[int]:
    """The updates at which a policy is scored before the first regular evaluation, so that a curve has its start."""
    return [0, *(every >> n for n in range(_EARLY_HALVINGS, 0, -1) if every >> n >= _EARLIEST)]


def _better(first: dict[str, Any] | None, second: dict[str, Any]) -> dict[str, Any]:
    if first is None or first["score"] is None:
        return second
    common = min(len(standing.get("returns", ())) for standing in (first, second))

    def rank(standing: dict[str, Any]) -> tuple[Any, ...]:
        score = statistics.fmean(standing["returns"][:common]) if common else standing["score"]
        return bool(standing["proof"]), standing["solved"], score, standing["updates"]

    return max(first, second, key=rank)


class EvaluationSchedule:
    def __init__(
        self,
        supervisor: Supervisor,
        plan: Plan,
        budgets: Budgets,
        failed: Callable[[str, BaseException], None],
        evaluated: Callable[[EvaluationResult, dict[str, Any]], None],
        counters: Callable[[], dict[str, Any]],
    ) -> None:
        self._supervisor, self._ledger, self._evaluated, self._counters = supervisor, plan.ledger, evaluated, counters
        self._settings = settings = plan.settings
        self._budgets, self._failed, self._whole_cap = budgets, failed, plan.game.scoring.max_score
        budgets.hold_back(math.inf if plan.game.pace.step > SLOW_STEP else 0.0)
        self._every, self._provable = settings.evaluation.every, settings.why_unprovable() is None
        self._target, self._prove = plan.target if plan.until == "score" else None, plan.until == "proof"
        self.cap = plan.game.scoring.max_score
        """The score at which the games that rank policies stop. It never falls, which could let a worse one tie."""
        if self.cap and plan.until != "budget":
            self.cap = max(_SHORT_CAP, (self.best or {}).get("cap") or 0)
        self._share, self._spent, self._afforded = settings.evaluation.share, 0, False
        self._discount = _NATIVE_DISCOUNT if plan.game.steps_together else _CONFIRMING_DISCOUNT
        self._steps = (self._share and (self.best or {}).get("steps")) or self._steps_for(0)
        self._starts_trained = settings.init_from is not None
        self._early = early_evaluations(self._every) if plan.game.quick_episodes else [0] * self._starts_trained
        self._due = [*self._early, self._every][0]
        self._lead = settings.evaluation.lead or math.inf
        self._asked_at, self._evaluated_at = 0, -1
        self._asking: object | None = None
        self._game_seconds = 0.0

    @property
    def best(self) -> dict[str, Any] | None:
        return self._ledger.best

    @property
    def _terms(self) -> list[Any]:
        evaluation = self._settings.evaluation
        games = evaluation.picking_episodes or evaluation.episodes
        return [self.cap, games, self._target, self._prove, *[self._steps] * bool(self._share)]

    def _steps_for(self, played: int) -> int | None:
        """That one ranking takes, once the actors have played so many."""
        return 2 ** int(math.log2(max(played * self._share * _STEPS_SHARE, _LEAST_STEPS))) if self._share else None

    def _can_afford_one(self) -> bool:
        if not (self._share and self._steps):
            return True
        played = self._counters()["steps"]
        steps = max(self._steps, self._steps_for(played) or 0)
        if played and (self._spent + steps * (1 + (steps > self._steps))) * (1 - self._share) > played * self._share:
            return False
        self._steps = steps
        return True

    @property
    def has_the_only_copy(self) -> bool:
        return self.busy and self._settings.env_copies == 1

    @property
    def outcome(self) -> str | None:
        if self.best is None or self._is_outdated or self._ledger.rivals:
            return None
        return "proved" if self._prove and self.best["proof"] else "solved" if self.best["solved"] else None

    @property
    def _is_outdated(self) -> bool:
        """Whether the best policy was ranked in other games, or for another goal."""
        return self.best is not None and self.best.get("terms") != self._terms

    @property
    def busy(self) -> bool:
        return self._asking is not None

    @property
    def horizon(self) -> float:
        """The update from which the learner has to wait."""
        return self._asked_at + self._lead if self.busy else math.inf

    def has_evaluated(self, updates: int) -> bool:
        return updates == self._evaluated_at or self.outcome is not None

    def rank_stored(self) -> bool:
        """Evaluate what a resumed run found stored, before any new policy. Call until it says that it is done."""
        ledger, outdated = self._ledger, self._is_outdated
        if not (outdated or ledger.rivals):
            return True
        if not self.busy and self._supervisor.is_up(EVALUATOR):
            known = self.best if outdated else None
            policy, proof = (known["policy"], known["proof"]) if known else (ledger.rivals[0], None)

            def ranked(result: EvaluationResult) -> None:
                standing = self._standing(policy, replace(result, proof=proof or result.proof))
                if not known:
                    ledger.rivals.pop(0)
                ledger.keep(standing if known else _better(self.best, standing))

            may_be_proved = self._provable and not proof and (self._prove or not known)
            self._evaluate(policy, self.cap if may_be_proved else None, lambda _: None, ranked)
        return False

    def score_start(self) -> bool:
        """Evaluate the policy that a run starts from, before any update. Call until it says that it is done."""
        if self._starts_trained and self._due == 0:
            self.dispatch(0)
        return not self._starts_trained or self._due > 0 or self.outcome is not None

    def dispatch(self, updates: int, last: bool = False) -> bool:
        """Evaluate the learner's policy if that is due, or score it a `last` time."""
        if self.busy or self.outcome or (updates < self._due and not last):
            return False
        if not (self._supervisor.is_up(LEARNER) and self._supervisor.is_up(EVALUATOR)):
            return False
        self._afforded = self._afforded or last or self._can_afford_one()
        if not self._afforded:
            return False
        if not self.rank_stored():  # rankings have grown, so the best policy plays the new one first
            return True
        self._afforded = False
        too_early = bool(self._early) and not (self._starts_trained and updates == 0)
        check_from = _WORTH_CHECKING if self._prove and not (last or too_early) else None

        def done(taken_at: dict[str, Any], result: EvaluationResult) -> None:
            self._evaluated_at = updates
            if not last:  # where a budget ends must not move the later evaluations of a resumed run
                self._schedule_after(updates)
            self._evaluated(result, taken_at)

        def ask(payload: Payload) -> None:
            if self._asking is not request:
                return
            try:
                policy = self._supervisor.runtime.fetch(payload)
            except PayloadLostError:
                self.abandon()
            else:
                self._evaluate(policy, check_from, partial(self._keep_if_best, policy), partial(done, self._counters()))

        self._asking = request = object()
        self._asked_at = updates
        self._supervisor.call(LEARNER, LearnerRole.policy).then(ask, self.abandon)
        return True

    def _schedule_after(self, updates: int) -> None:
        if self._early:
            self._early = self._early[1:]
            self._due = max([*self._early, self._every][0], updates + 1)
        else:
            self._due = updates + self._every

    def _evaluate(
        self,
        policy: bytes,
        check_from: float | None,
        learned: Callable[[EvaluationResult], None],
        done: Callable[[EvaluationResult], None],
    ) -> None:
        """Score, then check a policy that scored `check_from`. `learned` follows each, since a check may be cut off."""

        def scored(result: EvaluationResult) -> None:
            self._spent += result.steps - result.confirming_steps + result.confirming_steps // self._discount
            self._hold_back(result)
            learned(result)
            if check_from is None or result.scores["mean"] < check_from:
                done(result)
            else:
                self._ask(policy, EvaluationRequest("check"), partial(checked, result))

        def checked(result: EvaluationResult, check: EvaluationResult) -> None:
            result = replace(result, proof=check.proof, starts=check.starts, seconds=result.seconds + check.seconds)
            if result.proof and result.proof["proved"]:
                learned(result)
            done(result)

        seconds = max(_CONFIRMING_SHARE * self._budgets.training_left, 1.0)
        self._ask(policy, EvaluationRequest("rank", self.cap, self._target, self._steps, seconds=seconds), scored)

    def _hold_back(self, ranked: EvaluationResult) -> None:
        """Keep time for one more ranking and the final score, at this one's pace."""
        games, whole = len(ranked.returns), self._whole_cap / self.cap if self.cap and self._whole_cap else 1
        self._game_seconds = ranked.seconds * whole / games
        self._budgets.hold_back(ranked.seconds + self._game_seconds * max(self._settings.evaluation.episodes, games))

    def test(self, seconds: float, done: Callable[[dict[str, Any]], None]) -> None:
        """Score the best policy in games that had no part in picking it. The scores are empty if none ended in time."""
        assert self.best is not None
        games = len(self.best.get("returns", ())) if self._share else 0
        fit = seconds / self._game_seconds if self._game_seconds else math.inf
        batch = max(int(fit / 2), 1) if fit < 2 * max(games, self._settings.evaluation.episodes) else None
        request = EvaluationRequest("report", games=games, seconds=seconds, batch=batch)
        self._ask(self.best["policy"], request, lambda result: done(result.scores))

    def keep_unscored(self) -> None:
        """For a run whose time was up before any evaluation ended."""

        def keep(payload: Payload) -> None:
            self.abandon()
            with suppress(PayloadLostError):
                policy, updates = self._supervisor.runtime.fetch(payload), self._counters()["updates"]
                standing = {"policy": policy, "updates": updates, "score": None, "proof": None, "solved": False}
                self._ledger.keep(standing)

        self._asking = object()
        self._supervisor.call(LEARNER, LearnerRole.policy).then(keep, self.abandon)

    def _ask(self, policy: bytes, request: EvaluationRequest, answered: Callable[[EvaluationResult], None]) -> None:
        self._asking = request

        def replied(result: EvaluationResult | None) -> None:
            if self._asking is not request:
                return
            if result is None:
                self._supervisor.call(EVALUATOR, EvaluatorRole.go_on).then(replied, self.abandon)
            else:
                self._asking = None
                for error in result.errors:
                    self._failed(f"restarting the evaluator's games: {error}", error)
                answered(result)

        def begin(_: object = None) -> None:
            self._supervisor.call(EVALUATOR, EvaluatorRole.begin, policy, request).then(replied, self.abandon)

        if self.has_the_only_copy:
            self._supervisor.call(actor_name(0), ActorRole.close).then(begin, begin)
        else:
            begin()

    def abandon(self) -> None:
        """Drop the evaluation under way."""
        self._asking = None

    def _standing(self, policy: bytes, result: EvaluationResult) -> dict[str, Any]:
        return {
            "policy": policy,
            "updates": result.updates,
            "proof": result.proof if result.proof and result.proof["proved"] else None,
            "solved": result.solved,
            "score": result.scores["mean"],
            "cap": self.cap,
            "terms": self._terms,
        } | ({"returns": result.returns, "steps": self._steps, "cut_at": result.cut_at} if self._share else {})

    def _keep_if_best(self, policy: bytes, result: EvaluationResult) -> None:
        if _better(self.best, standing := self._standing(policy, result)) is standing:
            self._ledger.keep(standing | {"counters": self._counters()})

    def get_state(self) -> dict[str, Any]:
        return {"due": self._due, "early": self._early, "best": self.best, "spent": self._spent}

    def set_state(self, state: dict[str, Any]) -> None:
        """The best policy comes from the ledger, where it may be later than the checkpoint."""
        self._due, self._early = state["due"], state["early"]
        self._spent = state.get("spent", 0)
