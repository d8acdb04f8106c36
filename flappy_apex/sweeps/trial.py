"""One serial run in a scratch folder, reduced to its result. Sweeps and studies are made of these."""

import json
import tempfile
from typing import Any

from distributed.control.stopping import Stop
from distributed.monitoring.display import Display
from distributed.options.recipes import Values
from distributed.training import train
from flappy_core.errors import FlappyError
from flappy_core.storage.run_folder import RunFolder

_CURVE = ("steps", "updates", "policy_updates", "training_seconds", "score")
_MOST_ROWS = 500  # of each kind


def run_trial(values: Values) -> dict[str, Any]:
    with tempfile.TemporaryDirectory(prefix="flappy-trial-") as scratch:
        folder = RunFolder(scratch)
        try:
            _, summary = train(values | {"run_dir": scratch, "checkpoint.seconds": 1e9}, None, Display(), Stop())
        except FlappyError as error:
            return {"outcome": "failed", "reason": str(error), "score": None, "seconds": 0.0, "curve": []}
        return {
            "outcome": summary["outcome"],
            "score": summary["best_score"],
            "seconds": summary["training_seconds"],
            "updates": summary["updates"],
            "curve": [{name: row[name] for name in _CURVE} for row in folder.read_metrics() if "score" in row],
            "policy": folder.policy.read_bytes(),
            "metrics": "".join(json.dumps(row) + "\n" for row in folder.read_metrics(_MOST_ROWS)).encode(),
        }
