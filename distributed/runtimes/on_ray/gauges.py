"""A run's metrics through `ray.util.metrics`, which Prometheus scrapes as `ray_flappy_NAME`."""

from typing import Any

from ray.util.metrics import Gauge

GAUGES = {
    "steps_per_second": "Steps played a second",
    "updates_per_second": "Learner updates a second",
    "score": "Mean score of the latest evaluation",
    "best_score": "Mean score of the best policy",
    "loss": "The learner's loss",
    "weight_staleness": "Updates by which an actor's weights are behind when it has played",
    "learner_waiting": "Share of its time that the learner waits for batches",
    "restarts": "Roles restarted in this run",
}


class Gauges:
    def __init__(self, run: str) -> None:
        self._run = {"run": run}
        self._gauges = {name: Gauge(f"flappy_{name}", meaning, ("run",)) for name, meaning in GAUGES.items()}
        self._fill = Gauge("flappy_shard_fill", "Share of a replay shard that is filled", ("run", "shard"))

    def set(self, status: dict[str, Any]) -> None:
        values = status | {
            "score": status["last_score"],
            "learner_waiting": status.get("learner_time", {}).get("waiting"),
        }
        for name, gauge in self._gauges.items():
            if values.get(name) is not None:
                gauge.set(float(values[name]), self._run)
        for shard, fill in status["shard_fill"].items():
            self._fill.set(fill, self._run | {"shard": f"replay-{shard}"})
