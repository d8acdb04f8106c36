"""Runs as a report needs them: their metrics as columns, in groups that differ only by seed."""

from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np

from distributed.monitoring.recording import scalars
from distributed.options.flags import show
from distributed.options.recipes import Values
from distributed.options.settings_file import read_settings
from flappy_apex.sweeps.plan import Sweep
from flappy_core.errors import InputError
from flappy_core.policy.policy import Policy, load_policy
from flappy_core.storage.run_folder import RunFolder, read_metrics

_MOST_ROWS = 4000  # of each kind; more than a chart has pixels
_TAKEN_AT = {"updates": "policy_updates", "steps": "policy_steps", "training_seconds": "policy_seconds"}
_MOST_CHARACTERS = 5_000_000  # a run writes out whatever arguments its environment was given


@dataclass(frozen=True, eq=False)
class Record:
    name: str
    summary: dict[str, Any]
    settings: Values
    rows: list[dict[str, float]]
    policy: Policy | None

    @classmethod
    def read(cls, path: Path | str) -> Self:
        folder = RunFolder(path)
        if not folder.summary.is_file():
            raise InputError(f"{path} is not a run folder: it has no summary.json")
        rows = [dict(scalars(row)) for row in folder.read_metrics(_MOST_ROWS)] if folder.metrics.exists() else []
        policy = load_policy(folder.policy) if folder.policy.exists() else None
        settings = read_settings(folder.config, _MOST_CHARACTERS)
        return cls(folder.path.resolve().name, folder.read_summary(), settings, rows, policy)

    @classmethod
    def of_trial(cls, sweep: Sweep, name: str, result: dict[str, Any]) -> Self:
        """A trial without a file of metrics still has its scores."""
        metrics, policy = (sweep.folder.path / "trials" / f"{name}.{suffix}" for suffix in ("jsonl", "msgpack"))
        rows = [dict(scalars(row)) for row in (read_metrics(metrics) if metrics.exists() else result["curve"])]
        return cls(
            f"point {name.replace('-', ' ')}", result, {}, rows, load_policy(policy) if policy.exists() else None
        )

    def series(self, x: str, y: str) -> tuple[np.ndarray, np.ndarray]:
        """An evaluation lies where its policy was taken, which on Ray is well before its row is written."""
        # A rate of 0 is from a row written while the learner stood still, as it does for every run's last one.
        rows = (row for row in self.rows if y in row and x in row and (row[y] or not y.endswith("_per_second")))
        points = np.array([(row.get(_TAKEN_AT.get(x, x), row[x]), row[y]) for row in rows]).reshape(-1, 2)
        points = points[np.isfinite(points).all(1)]
        return points[:, 0], points[:, 1]


Groups = dict[str, list[Record]]


def group_by_point(sweep: Sweep, ranking: list[dict[str, Any]]) -> Groups:
    """The trials of each of these points, under a label that names its settings if they are few."""
    results, groups = sorted(sweep.results().items()), {}
    for row in ranking:
        values = ", ".join(f"{name.rpartition('.')[2]} {value}" for name, value in row["settings"].items())
        label = f"point {row['point']}" + f": {values}" * (len(values) <= 40)
        trials = [(name, result) for name, result in results if name.startswith(f"{row['point']}-")]
        groups[label] = [Record.of_trial(sweep, *trial) for trial in trials]
    return groups


def group_by_settings(records: list[Record]) -> Groups:
    """Each group under a label that names the settings in which the groups differ."""
    names = list({name: None for record in records for name in record.settings if name != "seed"})
    differing = [name for name in names if len({str(record.settings.get(name)) for record in records}) > 1]
    groups = defaultdict(list)
    for record in records:
        groups[tuple(show(record.settings.get(name)) for name in differing)].append(record)
    labelled = {}
    for values, members in groups.items():
        label = ", ".join(f"{name} {value}" for name, value in zip(differing, values, strict=True))
        label = label if 0 < len(differing) <= 2 else members[0].name if differing or len(members) == 1 else "all runs"
        label += f" ({len(members)} seeds)" * (len(members) > 1)
        while label in labelled:
            label += "'"
        labelled[label] = members
    return labelled
