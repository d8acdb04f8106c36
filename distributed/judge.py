"""Decides what the evaluator is asked, keeps the best policy, and says when the goal is met."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from distributed.runtime import Payload, PayloadLostError
from distributed.supervisor import Supervisor
from flappy_core.messages import Exam, Questions
from flappy_core.policy import POLICY_FORMAT

_WORTH_CHECKING = 5.0  # pipes; a worse policy crashes everywhere, and its crashes teach nothing
_SCORE_EVERY = 2048  # updates, once a score takes longer than finding that the goal is not met


class Judge:
    def __init__(
        self,
        supervisor: Supervisor,
        path: Path,
        *,
        every: int,
        target: float | None,
        prove: bool,
        examined: Callable[[Exam], None],
    ) -> None:
        self._supervisor, self._path, self._examined = supervisor, path, examined
        self._every, self._target, self._prove = every, target, prove
        self.outcome: str | None = None
        self.best: dict[str, Any] | None = None
        """The best policy so far, with its score and check in the games that picked it."""
        self._due = every
        self._examined_at = -1
        self._asking: Questions | None = None
        self._unscored = 0

    @property
    def busy(self) -> bool:
        return self._asking is not None

    def has_examined(self, updates: int) -> bool:
        return updates == self._examined_at or self.outcome is not None

    def dispatch(self, updates: int, last: bool = False) -> bool:
        """Examine the learner's policy if that is due, or score it a `last` time."""
        if self.busy or self.outcome or (updates < self._due and not last):
            return False
        if not (self._supervisor.is_up("learner") and self._supervisor.is_up("evaluator")):
            return False
        has_goal = self._prove or self._target is not None
        score = last or not has_goal or (self._unscored + 1) * self._every >= _SCORE_EVERY
        questions = Questions(score, self._target, _WORTH_CHECKING if self._prove and not last else None)

        def judge(policy: bytes, exam: Exam) -> None:
            self._examined_at = updates if exam.scores else self._examined_at
            if not last:  # where a budget ends must not move the later evaluations of a resumed run
                self._due = updates + self._every
                self._unscored = 0 if exam.scores else self._unscored + 1
            self._keep_if_best(policy, exam)
            self._examined(exam)

        def ask(_: None, payload: Payload) -> None:
            if self._asking is not questions:
                return
            try:
                policy = self._supervisor.runtime.fetch(payload)
            except PayloadLostError:
                self.abandon()
            else:
                self._ask(policy, questions, lambda exam: judge(policy, exam))

        self._asking = questions
        self._supervisor.call("learner", "policy", payloads=1, done=ask, lost=self.abandon)
        return True

    def test(self, done: Callable[[dict[str, Any] | None], None]) -> None:
        """Score the best policy in games that had no part in picking it."""
        assert self.best is not None
        self._ask(self.best["policy"], Questions(held_out=True), lambda exam: done(exam.scores))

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

    def _keep_if_best(self, policy: bytes, exam: Exam) -> None:
        proof = exam.proof if exam.proof and exam.proof["proved"] else None
        score = exam.scores["mean"] if exam.scores else None
        if proof or exam.solved:
            self.outcome = "proved" if proof else "solved"
        if self.best is None:
            better = True
        elif proof or self.best["proof"]:
            better = proof is not None
        elif self.best["score"] is None:
            better = True
        else:  # a tie goes to the later policy, which has had more training
            better = exam.solved or (score is not None and score >= self.best["score"])
        if better:
            self.best = {"policy": policy, "updates": exam.updates, "score": score, "proof": proof}
            POLICY_FORMAT.write(self._path, policy)

    def get_state(self) -> dict[str, Any]:
        pace = {"due": self._due, "unscored": self._unscored}
        return pace | {"best": self.best, "outcome": self.outcome, "goal": [self._target, self._prove]}

    def set_state(self, state: dict[str, Any]) -> None:
        self.best, self._due = state["best"], state["due"]
        self._unscored = state["unscored"]
        self.outcome = state["outcome"] if state["goal"] == [self._target, self._prove] else None
        if self.best:
            POLICY_FORMAT.write(self._path, self.best["policy"])
