"""summary.json: where a run stands, and how it ended."""

import threading
import time
from typing import Any

from distributed.plan import Plan
from flappy_core.policy.policy import POLICY_FILE
from flappy_core.storage.checkpoints import numbered


class Clock:
    """Seconds since the command and seconds of training, both over the whole run."""

    def __init__(self, began: float, earlier: dict[str, float]) -> None:
        self._began = began - earlier.get("wall_seconds", 0.0)
        self._trained = earlier.get("training_seconds", 0.0)
        self._since: float | None = None

    @property
    def training(self) -> bool:
        return self._since is not None

    def start_training(self) -> None:
        self._since = time.monotonic()

    def stop_training(self) -> None:
        self._trained, self._since = self.read()["training_seconds"], None

    def wall(self) -> float:
        return time.monotonic() - self._began

    def read(self) -> dict[str, float]:
        running = 0.0 if self._since is None else time.monotonic() - self._since
        return {"wall_seconds": self.wall(), "training_seconds": self._trained + running}


class Summary:
    def __init__(self, plan: Plan, began: float) -> None:
        settings, saved = plan.settings, plan.checkpoint.state if plan.checkpoint else {}
        self._folder, self._lock = plan.folder, threading.Lock()
        self.clock = Clock(began, saved.get("clock", {}))
        counts = (
            "steps",
            "episodes",
            "updates",
            "transitions_inserted",
            "transitions_trained",
            "replay_size",
            "restarts",
        )
        unknown = ("reason", "budget", "last_score", "final_evaluation", "last_check")
        self._fields: dict[str, Any] = {
            "outcome": "running",
            "run_id": plan.ledger.run_id,
            "env": settings.env,
            "seed": settings.seed,
            "until": plan.until,
            "target_score": plan.target,
            "max_seconds": settings.max_seconds,
            "replay_capacity": settings.replay.capacity,
            **dict.fromkeys(counts, 0),
            **saved.get("pipeline", {}).get("counts", {}),
            **dict.fromkeys(unknown),
            "mirror": settings.mirror,
            "device": None,
            "dashboard": None,
            "workers": {},
        }
        self.checkpointed()
        self.show_best(plan.ledger.best or {})

    def __getitem__(self, name: str) -> Any:
        return self._fields[name]

    def update(self, fields: dict[str, Any]) -> None:
        self._fields = self._fields | fields

    def show_best(self, best: dict[str, Any]) -> None:
        test = self["final_evaluation"]
        self.update(
            {
                "best_score": test["mean"] if test else best.get("score"),
                "best_score_cap": None if test else best.get("cap"),
                "best_score_steps": None if test else best.get("cut_at"),
                "best_updates": best.get("updates"),
                "policy": str(self._folder.path / POLICY_FILE) if best else None,
                "proof": best.get("proof"),
            }
        )

    def checkpointed(self) -> None:
        self.update({"checkpoints": [path.name for path in numbered(self._folder.checkpoints)]})

    def snapshot(self) -> dict[str, Any]:
        return self.clock.read() | self._fields

    def write(self) -> dict[str, Any]:
        with self._lock:  # the thread that takes signals writes it too
            self._folder.write_summary(snapshot := self.snapshot())
        return snapshot
