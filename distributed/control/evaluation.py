"""Decides what the evaluator is asked, keeps the best policy, and says when the goal is met.

Policies rank by a proof, then by having solved the game, then by their score in the same games under the same cap.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from distributed.control.supervisor import Supervisor
from distributed.plan import Plan
from distributed.runtimes.runtime import Payload, PayloadLostError
from flappy_core.messages import Exam, Questions
from flappy_games.catalog import protocol

_WORTH_CHECKING = 5.0  # pipes; a worse policy crashes everywhere, and its crashes teach nothing
_SHORT_CAP = 200.0  # pipes; longer games would keep a run with a goal from looking for it
_EARLY_HALVINGS, _EARLIEST = 4, 32


def early_evaluations(every: int) -> list[int]:
    """The updates at which a policy is scored before the first regular evaluation, so that a curve has its start."""
    return [0, *(every >> n for n in range(_EARLY_HALVINGS, 0, -1) if every >> n >= _EARLIEST)]


def _rank(standing: dict[str, Any]) -> tuple[Any, ...]:
    return bool(standing["proof"]), standing["solved"], standing["score"], standing["updates"]


class Judge:
    def __init__(
        self,
        supervisor: Supervisor,
        plan: Plan,
        examined: Callable[[Exam, dict[str, Any]], None],
        counters: Callable[[], dict[str, Any]],
    ) -> None:
        self._supervisor, self._ledger, self._examined, self._counters = supervisor, plan.ledger, examined, counters
        settings = plan.settings
        self._every, self._provable = settings.evaluation.every, settings.provable
        self._target, self._prove = plan.target if plan.until == "score" else None, plan.until == "proof"
        self.cap = protocol(settings).max_score
        """The score at which the games that rank policies stop. It never falls, which could let a worse one tie."""
        if self.cap and plan.until != "budget":
            self.cap = max(_SHORT_CAP, (self.best or {}).get("cap") or 0)
        games = settings.evaluation.picking_episodes or settings.evaluation.episodes
        self._terms = [self.cap, games, self._target, self._prove]
        # In a user's environment an untrained policy may wander for longer than all of training takes.
        self._early = [] if settings.kind == "gymnasium" else early_evaluations(self._every)
        self._due = [*self._early, self._every][0]
        self._examined_at = -1
        self._asking: object | None = None

    @property
    def best(self) -> dict[str, Any] | None:
        return self._ledger.best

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

    def has_examined(self, updates: int) -> bool:
        return updates == self._examined_at or self.outcome is not None

    def rank_stored(self) -> bool:
        """Examine what a resumed run found stored, before any new policy. Call until it says that it is done."""
        ledger, outdated = self._ledger, self._is_outdated
        if not (outdated or ledger.rivals):
            return True
        if not self.busy and self._supervisor.is_up("evaluator"):
            known = self.best if outdated else None
            policy, proof = (known["policy"], known["proof"]) if known else (ledger.rivals[0], None)

            def ranked(exam: Exam) -> None:
                standing = self._standing(policy, replace(exam, proof=proof or exam.proof))
                if not known:
                    ledger.rivals.pop(0)
                ledger.keep(standing if known or self.best is None else max(self.best, standing, key=_rank))

            may_be_proved = self._provable and not proof and (self._prove or not known)
            self._examine(policy, self.cap if may_be_proved else None, lambda _: None, ranked)
        return False

    def dispatch(self, updates: int, last: bool = False) -> bool:
        """Examine the learner's policy if that is due, or score it a `last` time."""
        if self.busy or self.outcome or (updates < self._due and not last):
            return False
        if not (self._supervisor.is_up("learner") and self._supervisor.is_up("evaluator")):
            return False
        check_from = _WORTH_CHECKING if self._prove and not (last or self._early) else None

        def done(taken_at: dict[str, Any], exam: Exam) -> None:
            self._examined_at = updates
            if not last:  # where a budget ends must not move the later evaluations of a resumed run
                self._schedule_after(updates)
            self._examined(exam, taken_at)

        def ask(_: None, payload: Payload) -> None:
            if self._asking is not request:
                return
            try:
                policy = self._supervisor.runtime.fetch(payload)
            except PayloadLostError:
                self.abandon()
            else:
                self._examine(policy, check_from, partial(self._keep_if_best, policy), partial(done, self._counters()))

        self._asking = request = object()
        self._supervisor.call("learner", "policy", payloads=1, done=ask, lost=self.abandon)
        return True

    def _schedule_after(self, updates: int) -> None:
        if self._early:
            self._early = self._early[1:]
            self._due = max([*self._early, self._every][0], updates + 1)
        else:
            self._due = updates + self._every

    def _examine(
        self, policy: bytes, check_from: float | None, learned: Callable[[Exam], None], done: Callable[[Exam], None]
    ) -> None:
        """Score, then check a policy that scored `check_from`. `learned` follows each, since a check may be cut off."""

        def scored(exam: Exam) -> None:
            learned(exam)
            if check_from is None or exam.scores["mean"] < check_from:
                done(exam)
            else:
                self._ask(policy, Questions("check"), partial(checked, exam))

        def checked(exam: Exam, check: Exam) -> None:
            exam = replace(exam, proof=check.proof, starts=check.starts, seconds=exam.seconds + check.seconds)
            if exam.proof and exam.proof["proved"]:
                learned(exam)
            done(exam)

        self._ask(policy, Questions("rank", self.cap, self._target), scored)

    def test(self, done: Callable[[dict[str, Any]], None]) -> None:
        """Score the best policy in games that had no part in picking it."""
        assert self.best is not None
        self._ask(self.best["policy"], Questions("report"), lambda exam: done(exam.scores))

    def _ask(self, policy: bytes, questions: Questions, answered: Callable[[Exam], None]) -> None:
        self._asking = questions

        def call(method: str, *arguments: Any) -> None:
            self._supervisor.call("evaluator", method, *arguments, done=replied, lost=self.abandon)

        def replied(exam: Exam | None) -> None:
            if self._asking is not questions:
                return
            if exam is None:
                call("go_on")
            else:
                self._asking = None
                answered(exam)

        call("begin", policy, questions)

    def abandon(self) -> None:
        """Drop the exam under way."""
        self._asking = None

    def _standing(self, policy: bytes, exam: Exam) -> dict[str, Any]:
        return {
            "policy": policy,
            "updates": exam.updates,
            "proof": exam.proof if exam.proof and exam.proof["proved"] else None,
            "solved": exam.solved,
            "score": exam.scores["mean"],
            "cap": self.cap,
            "terms": self._terms,
        }

    def _keep_if_best(self, policy: bytes, exam: Exam) -> None:
        standing = self._standing(policy, exam)
        if self.best is None or _rank(standing) > _rank(self.best):
            self._ledger.keep(standing | {"counters": self._counters()})

    def get_state(self) -> dict[str, Any]:
        return {"due": self._due, "early": self._early, "best": self.best}

    def set_state(self, state: dict[str, Any]) -> None:
        """The best policy comes from the ledger, where it may be later than the checkpoint."""
        self._due, self._early = state["due"], state.get("early", [])
