"""Runs as a report needs them: their metrics as columns, in groups that differ only by seed."""

from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np

from distributed.flags import show
from distributed.presets import Values
from distributed.recording import scalars
from distributed.settings_file import read_settings
from flappy_core.errors import InputError
from flappy_core.policy import Policy, load_policy
from flappy_core.run_folder import RunFolder

_MOST_ROWS = 4000  # of each kind; more than a chart has pixels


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
        return cls(folder.path.resolve().name, folder.read_summary(), read_settings(folder.config), rows, policy)

    def series(self, x: str, y: str) -> tuple[np.ndarray, np.ndarray]:
        points = np.array([(row[x], row[y]) for row in self.rows if y in row and x in row]).reshape(-1, 2)
        return points[:, 0], points[:, 1]


def group_by_settings(records: list[Record]) -> dict[str, list[Record]]:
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
