"""Turns the roles' reports into rows of metrics, in metrics.jsonl and for TensorBoard."""

import json
import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from flappy_core.messages import LearnReport, PlayReport
from flappy_core.storage.run_folder import RunFolder, json_safe

Row = dict[str, Any]


class Tally:
    """What was reported since the last row."""

    def __init__(self) -> None:
        self._sums: dict[str, float] = defaultdict(float)
        self._learner_sums: dict[str, float] = defaultdict(float)
        self._seconds: Counter[str] = Counter()
        self._actors: dict[int, list[float]] = {}
        self._info: dict[str, tuple[float, int]] = {}
        self._learning_rate: float | None = None

    def played(self, actor: int, report: PlayReport, staleness: int) -> None:
        self._add(messages=1, steps=report.transitions, staleness=staleness, episodes=report.episodes)
        self._add(score=report.score_sum, length=report.length_sum)
        _, episodes, score = self._actors.get(actor, (0, 0, 0))
        self._actors[actor] = [report.epsilon, episodes + report.episodes, score + report.score_sum]
        for name, (total, count) in report.info.items():
            before = self._info.get(name, (0.0, 0))
            self._info[name] = before[0] + total, before[1] + count

    def learned(self, report: LearnReport) -> None:
        self._add(updates=report.updates)
        for name, mean in report.metrics.items():
            self._learner_sums[name] += mean * report.updates
        self._seconds.update(report.seconds)
        self._learning_rate = report.learning_rate

    def _add(self, **amounts: float) -> None:
        for name, amount in amounts.items():
            self._sums[name] += amount

    def row(self, seconds: float, batch_size: int) -> Row:
        sums = self._sums
        row: Row = {
            "steps_per_second": sums["steps"] / seconds,
            "updates_per_second": sums["updates"] / seconds,
            "trained_per_second": sums["updates"] * batch_size / seconds,
        }
        if sums["updates"]:
            row |= {name: total / sums["updates"] for name, total in self._learner_sums.items()}
            row["learning_rate"] = self._learning_rate
            row["learner_time"] = {name: part / sum(self._seconds.values()) for name, part in self._seconds.items()}
        if sums["messages"]:
            row["weight_staleness"] = sums["staleness"] / sums["messages"]
            actors = sorted(self._actors.items())
            row["actor_epsilon"] = {str(actor): epsilon for actor, (epsilon, _, _) in actors}
            row["actor_score"] = {str(actor): score / episodes for actor, (_, episodes, score) in actors if episodes}
        if sums["episodes"]:
            row |= {
                "episode_score": sums["score"] / sums["episodes"],
                "episode_length": sums["length"] / sums["episodes"],
            }
        if self._info:
            row["episode_info"] = {name: total / count for name, (total, count) in self._info.items()}
        return row


def scalars(row: Row) -> Iterator[tuple[str, float]]:
    for name, value in row.items():
        if isinstance(value, dict):
            yield from ((f"{name}/{inner}", number) for inner, number in scalars(value))
        elif isinstance(value, int | float):
            yield name, float(value)


def _rounded(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _rounded(item) for name, item in value.items()}
    return float(f"{value:.7g}") if isinstance(value, float) else value


class Recorder:
    def __init__(self, folder: RunFolder, kept_bytes: int = 0, updates: int = 0) -> None:
        """A resumed run drops the rows after its checkpoint, since it is about to do that work again."""
        from tensorboard.compat.proto import event_pb2
        from tensorboard.summary.writer.record_writer import RecordWriter

        self._metrics = folder.metrics.open("ab")
        self.size = self._metrics.truncate(min(kept_bytes, self._metrics.tell()))
        folder.tensorboard.mkdir(exist_ok=True)
        self._board = RecordWriter((folder.tensorboard / f"events.out.tfevents.{time.time_ns()}").open("wb"))
        self._event = event_pb2.Event
        started = event_pb2.SessionLog(status=event_pb2.SessionLog.START)  # TensorBoard drops any later steps
        for fields in ({"file_version": "brain.Event:2"}, {"session_log": started, "step": updates + 1}):
            self._board.write(self._event(wall_time=time.time(), **fields).SerializeToString())

    def write(self, row: Row) -> Row:
        """Gives the row as it was stored."""
        stored = json_safe(_rounded(row))
        self.size += self._metrics.write(json.dumps(stored, separators=(",", ":")).encode() + b"\n")
        self._metrics.flush()
        event = self._event(wall_time=time.time(), step=row["updates"])
        for tag, value in scalars(row):
            event.summary.value.add(tag=tag, simple_value=value)
        self._board.write(event.SerializeToString())
        self._board.flush()
        return stored

    def close(self) -> None:
        for file in (self._metrics, self._board):
            with suppress(OSError):  # a full disk was reported by the write that met it
                file.close()
