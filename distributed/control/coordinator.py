"""One run: starts the roles, keeps them working until a goal or a budget is met, and winds down."""

import math
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

from distributed.control.budgets import Budgets
from distributed.control.evaluation import EvaluationSchedule
from distributed.control.pipeline import Pipeline
from distributed.control.stopping import Stop
from distributed.control.supervisor import Supervisor
from distributed.monitoring.callback import Callback
from distributed.monitoring.display import Display
from distributed.monitoring.incidents import Incidents
from distributed.monitoring.recording import Recorder, Row, Tally
from distributed.monitoring.summary import Summary
from distributed.plan import Plan
from distributed.recovery.resuming import Restorer
from distributed.recovery.saving import Saver
from distributed.recovery.snapshots import LearnerSnapshots
from distributed.runtimes.roles import EVALUATOR, Kind, Role, actor_name
from distributed.runtimes.runtime import Runtime
from flappy_core.errors import DivergedError
from flappy_core.messages import EvaluationResult, LearnReport, PlayReport

_POLL_SECONDS = 0.05
_SUMMARY_SECONDS = 1.0
# After a signal: when to stop waiting for work in flight, for more of the replay, and for roles that do not answer.
_DRAIN_SECONDS, _REPLAY_SECONDS, _ANSWER_SECONDS = 2.0, 6.0, 6.5
_SLACK = 20  # times what the environment took to start and step, beyond the usual time-out
_FORGIVING_STEPS = 256
_EARLY_ROWS, _LEAST_ROW_SECONDS = 20, 0.02  # a row for each twentieth of the time so far, so that a short run has some


class Coordinator:
    def __init__(
        self, plan: Plan, runtime: Runtime, summary: Summary, display: Display, stop: Stop, callback: Callback
    ) -> None:
        self._plan, self._summary, self._display, self._stop, self._callback = plan, summary, display, stop, callback
        self._settings = settings = plan.settings
        incidents, self._budgets = Incidents(plan.folder.errors, display), Budgets(settings, summary.clock.wall)
        self._supervisor = supervisor = Supervisor(
            runtime, settings.supervision, incidents, _SLACK * sum(plan.game.pace)
        )
        self._tally = Tally()
        self._pipeline = pipeline = Pipeline(settings, supervisor, self._played, self._learned)
        self._evaluations = EvaluationSchedule(
            supervisor, plan, self._budgets, incidents, self._evaluated, self._counters
        )
        saved = plan.checkpoint.state if plan.checkpoint else {}
        self._snapshots = LearnerSnapshots(supervisor, saved.get("learner"))
        self._saver = Saver(
            settings, supervisor, self._snapshots, plan.folder.checkpoints, self._get_state, display.say
        )
        self._restorer = plan.checkpoint and Restorer(plan.checkpoint, settings, supervisor, pipeline.shards)
        if self._restorer:
            pipeline.set_state(saved["pipeline"], self._restorer.exact)
            self._evaluations.set_state(saved["evaluation"])
            supervisor.set_state(saved)
        self._recorder = Recorder(plan.folder, saved.get("metrics_bytes", 0), pipeline.counts.updates)
        self._last_row = self._last_summary = time.monotonic()
        self._rates: Row = {}
        self._just_learned = False
        self._training = self._tested = self._said_full = False
        self._standing_counters: Row = {}

    def run(self) -> None:
        """Leaves the outcome in the summary. Raises the cause of a failure, after saving what can be saved."""
        try:
            self._start()
            self._wind_down(self._train() if self._training else None)
        except Exception as error:
            # After a divergence the latest state is suspect, and after a disk error writing more cannot help.
            if self._training and not isinstance(error, DivergedError | OSError):
                self._stop.hurry()
                with suppress(Exception):
                    self._save_last()
            raise
        finally:
            self._close()

    def rescue(self, seconds: float) -> bool:
        """From another thread: wind down in place of a main thread that is, or soon gets, stuck in a game."""
        if not (self._training and (stuck := self._supervisor.runtime.take_over(seconds))):
            return False
        self._display.say(f"{stuck} is still waiting for its games, so the run is saved without them")
        try:
            self._wind_down(None)
        finally:
            self._close()
        return True

    def _close(self) -> None:
        self._saver.close()
        self._recorder.close()
        self._refresh_summary()

    def _start(self) -> None:
        settings, supervisor, pipeline = self._settings, self._supervisor, self._pipeline
        counts: dict[Kind, int] = {
            "learner": 1,
            "evaluator": 1,
            "replay": settings.shards,
            "actor": settings.actors or 0,
        }
        incarnation = supervisor.incarnations
        self._display.phase("Starting the learner, the replay and the actors")
        for kind, count in counts.items():
            for index in range(count):
                supervisor.start(self._plan.role(kind, index, incarnation), self._joined, pipeline.leave)
        self._wait(lambda: pipeline.ready, or_stop=True)
        if not supervisor.runtime.elastic:  # on one machine, roles that are starting would slow those that train
            self._wait(lambda: supervisor.idle, or_stop=True)
        if self._restorer:
            self._display.phase("Loading the checkpoint")
            self._wait(self._restorer.pump, or_stop=True)
            if self._restorer.exact and self._plan.checkpoint:
                pipeline.collector.resume_turns(self._plan.checkpoint.state["pipeline"])
        self._display.phase("Evaluating the stored policy")
        for done in (self._evaluations.rank_stored, self._evaluations.score_start):
            self._wait(done, or_stop=True, deadline=self._budgets.closing_deadline())
        self._evaluations.abandon()
        found_at = (self._evaluations.best or {}).get("counters", {})
        if self._evaluations.outcome and found_at.get("updates", 0) >= pipeline.counts.updates:
            self._standing_counters = found_at  # the goal was met before this resume, and the checkpoint is no later
        self._stop.can_save = True
        self._training = self._stop.signal is None
        self._last_row = time.monotonic()
        self._saver.start_interval()
        self._summary.clock.start_training()

    def _joined(self, role: Role) -> None:
        if role.kind == "learner":
            self._snapshots.restore()
        self._pipeline.join(role)

    def _train(self) -> dict[str, Any] | None:
        """Gives the summary's fields for a budget or a callback, if one of those ended it."""
        supervisor, pipeline, saver, evaluations = self._supervisor, self._pipeline, self._saver, self._evaluations
        overlaps = supervisor.runtime.parallelism > 0
        while not evaluations.outcome and self._stop.signal is None:
            if ending := self._early_ending():
                return ending
            if overlaps or supervisor.idle:
                if saver.due:
                    saver.begin()
                elif pipeline.rounds.mid_round or not evaluations.dispatch(pipeline.counts.updates) or overlaps:
                    deadline = time.monotonic() + self._budgets.training_left
                    pipeline.dispatch(evaluations.horizon, deadline, playing=not evaluations.has_the_only_copy)
            filling = pipeline.shards.stored < self._settings.replay.warmup
            self._display.phase("Filling the replay" if filling else "Evaluating" if evaluations.busy else "Training")
            self._turn()
        return None

    def _early_ending(self) -> dict[str, Any] | None:
        if reason := self._callback.reason:
            return {"outcome": "stopped", "reason": reason}
        return self._budgets.spent(self._pipeline.counts)

    def _wind_down(self, ending: dict[str, Any] | None) -> None:
        evaluations, summary = self._evaluations, self._summary
        if self._training:
            evaluations.abandon()
            self._drain()
            summary.clock.stop_training()
            deadline = self._budgets.closing_deadline()
            if ending:
                self._evaluate_last((time.monotonic() + deadline) / 2)
            self._display.phase("Saving, and playing the final games")
            self._save_last(meanwhile=partial(self._test_best, deadline))
            self._wait(partial(self._test_best, deadline), or_stop=True)
        if evaluations.outcome:
            summary.update({"outcome": evaluations.outcome})
        else:
            summary.update(ending if ending and self._stop.signal is None else {"outcome": "interrupted"})

    def _evaluate_last(self, deadline: float) -> None:
        evaluations, updates = self._evaluations, self._pipeline.counts.updates

        def evaluated() -> bool:
            if not (done := evaluations.has_evaluated(updates)):
                evaluations.dispatch(updates, last=True)
            return done

        self._display.phase("Evaluating the last policy")
        self._wait(evaluated, or_stop=True, deadline=deadline)
        evaluations.abandon()
        if (evaluations.best or {}).get("score") is None and self._stop.signal is None:
            evaluations.keep_unscored()
            self._wait(lambda: not evaluations.busy, or_stop=True)

    def _test_best(self, deadline: float) -> bool:
        """Ask for the final score, again if the evaluator was lost, and say whether nothing more is to come."""
        evaluations = self._evaluations

        def tested(scores: dict[str, Any]) -> None:
            self._tested = True
            self._summary.update({"final_evaluation": scores or None})

        if evaluations.best is None or self._tested or self._stop.signal is not None:
            evaluations.abandon()
            return True
        if not evaluations.busy and self._supervisor.is_up(EVALUATOR):
            evaluations.test(deadline - time.monotonic(), tested)
        return False

    def _drain(self) -> None:
        serial = self._settings.serial
        self._wait(lambda: not self._pipeline.busy or (not serial and self._stop.seconds_since() > _DRAIN_SECONDS))

    def _save_last(self, meanwhile: Callable[[], object] = lambda: None) -> None:
        def saved() -> bool:
            meanwhile()
            if self._stop.seconds_since() > _REPLAY_SECONDS and self._saver.skip_the_rest():
                self._display.say("there was no time to save all of the replay; the checkpoint has its older part")
            if self._stop.seconds_since() > _ANSWER_SECONDS:
                self._supervisor.give_up()
            return not self._saver.busy

        self._wait(saved)  # a periodic checkpoint may be under way
        self._saver.begin()
        self._wait(saved)

    def _wait(self, done: Callable[[], bool], or_stop: bool = False, deadline: float = math.inf) -> None:
        while not done() and not (or_stop and self._stop.signal is not None) and time.monotonic() < deadline:
            self._turn()

    def _turn(self) -> None:
        if self._stop.hurried:
            self._supervisor.stop_restarting()
        self._just_learned = False
        self._pipeline.rounds.finish_begun()
        self._supervisor.poll(_POLL_SECONDS / 10 if self._saver.busy else _POLL_SECONDS)
        if self._saver.pump():
            self._summary.checkpointed()
            took = {"checkpoint_seconds": self._saver.took, "replay_size": self._pipeline.shards.stored}
            self._record({"kind": "checkpoint"} | self._counters() | took)
            if self._plan.mirror and self._summary.clock.training:
                self._plan.mirror.upload_soon(self._plan.folder, self._display.say)
        now = time.monotonic()
        if self._summary.clock.training and self._is_row_due(now - self._last_row):
            self._record_progress()
        if now - self._last_summary >= _SUMMARY_SECONDS:
            self._last_summary = now
            self._refresh_summary()
            self._summary.write()

    def _is_row_due(self, seconds: float) -> bool:
        early = max(self._summary.clock.read()["training_seconds"] / _EARLY_ROWS, _LEAST_ROW_SECONDS)
        return seconds >= self._settings.metrics_seconds or (seconds >= early and self._just_learned)

    def _counters(self) -> Row:
        return self._summary.clock.read() | self._pipeline.counts._asdict()

    def _record_progress(self) -> None:
        now, settings = time.monotonic(), self._settings
        tally, self._tally = self._tally, Tally()
        self._rates = tally.row(max(now - self._last_row, 1e-6), settings.learner.batch_size)
        self._last_row = now
        fill = {str(index): share for index, share in enumerate(self._pipeline.shards.fill)}
        row = self._counters() | self._rates | {"shard_fill": fill, "restarts": self._supervisor.restarts.total()}
        self._record({"kind": "progress"} | row | {"replay_bytes": self._pipeline.shards.bytes})
        if self._pipeline.shards.are_out_of_bytes and not self._said_full:
            self._said_full = True
            self._display.say(
                f"The replay is full at {self._pipeline.shards.stored:,} transitions, which take its "
                f"{settings.replay.gigabytes:g} GB. Raise replay.gigabytes to keep more."
            )
        self._refresh_summary()
        status = self._summary.snapshot() | row
        self._supervisor.runtime.publish(status)
        self._display.show(status)

    def _record(self, row: Row) -> None:
        self._callback(self._recorder.write(row))

    def _played(self, actor: int, report: PlayReport, staleness: int) -> None:
        self._tally.played(actor, report, staleness)
        if report.episodes or report.transitions >= _FORGIVING_STEPS:
            self._supervisor.forgive(actor_name(actor))

    def _learned(self, report: LearnReport) -> None:
        self._tally.learned(report)
        self._just_learned = True
        self._snapshots.refresh_if_due()
        for notice in report.notices:
            self._display.say(notice)
        if report.device != self._summary["device"]:
            self._summary.update({"device": report.device})
            self._display.say(f"Learning on the {report.device}")

    def _evaluated(self, result: EvaluationResult, taken_at: Row) -> None:
        row = {"kind": "evaluation"} | self._counters() | {"policy_updates": result.updates}
        row |= {"policy_steps": taken_at["steps"], "policy_seconds": taken_at["training_seconds"]}
        row |= {"evaluation_seconds": result.seconds, "score": result.scores["mean"], "score_std": result.scores["std"]}
        row |= {"evaluation_episodes": result.scores["episodes"], "evaluation_steps": result.steps}
        row |= {"score_cap": self._evaluations.cap} if self._evaluations.cap else {}
        self._summary.update({"last_score": result.scores["mean"]})
        if result.proof:
            row |= {"verdict": result.proof["verdict"], "proof_states": result.proof["states"]}
            row |= {"proof_crashes": result.proof["crashes"]}
            self._summary.update({"last_check": result.proof})
        if result.starts and self._settings.actor.rehearsal:
            self._pipeline.collector.rehearse(result.starts)
        self._record(row)

    def _refresh_summary(self) -> None:
        supervisor = self._supervisor
        self._summary.show_best(self._evaluations.best or {})
        self._summary.update(
            self._pipeline.counts._asdict()
            | self._standing_counters
            | {
                "replay_size": self._pipeline.shards.stored,
                "restarts": supervisor.restarts.total(),
                "restarts_by_role": dict(supervisor.restarts),
                "workers": dict(supervisor.places),
            }
        )

    def _get_state(self) -> dict[str, Any]:
        self._record_progress()
        return {
            "settings": self._settings.model_dump(mode="json"),
            "run_id": self._plan.ledger.run_id,
            "mirror_claims": self._plan.ledger.mirror_claims,
            "spec": self._plan.task.spec.to_fields(),
            "features": self._plan.task.features.to_fields(),
            "masked": self._plan.task.masked,
            "clock": self._summary.clock.read(),
            "metrics_bytes": self._recorder.size,
            "pipeline": self._pipeline.get_state(),
            "evaluation": self._evaluations.get_state(),
            **self._supervisor.get_state(),
        }
