"""Any game with smaller pictures. They shrink before they are stacked or stored, as the policy shrinks raw ones."""

from dataclasses import replace
from typing import Any

import numpy as np

from flappy_core.pictures import shrunk
from flappy_core.policy.features import Scaling
from flappy_core.spec import ObservationSpec
from flappy_core.task import Task
from flappy_games.engine import Engine
from flappy_games.wrapping import ALL, EngineWrapper


def shrunk_task(task: Task, size: int | None) -> Task:
    if size is None or (spec := shrunk(task.spec, task.pictures, size)) == task.spec:
        return task
    encodings = list(task.features.encodings)
    for place, (raw, small) in enumerate(zip(task.spec.columns, spec.columns, strict=True)):
        if raw != small:
            shift, scale, gain = encodings[place][0][0], encodings[place][1][0], 255 if raw.dtype == "|b1" else 1
            encodings[place] = Scaling(*(np.full(small.size, x, np.float32) for x in (shift * gain, scale / gain)))
    return replace(task, spec=spec, raw_spec=task.spec, features=replace(task.features, encodings=tuple(encodings)))


class Shrunk(EngineWrapper):
    def __init__(self, engine: Engine, spec: ObservationSpec) -> None:
        super().__init__(engine, spec)
        self._refill(ALL)

    def _refill(self, games: Any) -> None:
        from flappy_core.resizing import resize

        self.observations[games] = resize(self._engine.spec, self._spec, self._engine.observations[games])
