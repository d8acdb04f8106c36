"""Runs the real roles and coordinator in one process, under a runtime that can be made slow, lossy or broken."""

import random
from collections import deque

from distributed import training
from distributed.runtimes.runtime import Reply
from distributed.runtimes.serial import SerialRuntime


class Shuffled(SerialRuntime):
    """Lets calls overlap as Ray does: each role keeps its own order, and `pace` says how likely it is to go next."""

    parallelism = 3

    def __init__(self, pace=None, meddle=None, seed=0):
        super().__init__()
        self.pace, self.meddle, self.rng = pace or {}, meddle, random.Random(seed)
        self.calls, self.most_queued = [], 0

    def start(self, role):
        self._queue = deque(call for call in self._queue if call[1] != role.name)
        return super().start(role)

    def wait(self, seconds):
        self.most_queued = max(self.most_queued, len(self._queue))
        heads = list({call[1]: call for call in reversed(self._queue)}.values())
        paces = [self.pace.get(name.partition("-")[0], 1) if isinstance(what, str) else 1 for _, name, what, _ in heads]
        if not any(paces):
            return super().wait(seconds) if not self._queue else []
        ticket, name, what, arguments = call = self.rng.choices(heads, paces)[0]
        self._queue.remove(call)
        self.calls.append((name, what, arguments))
        if self.meddle and (error := self.meddle(name, what)):
            return [] if error == "hang" else [Reply(ticket, error=error)]
        self._queue.appendleft(call)
        return super().wait(seconds)


def install(monkeypatch, runtime):
    monkeypatch.setattr(training, "_open_runtime", lambda plan, *_: (plan, runtime))
    return runtime
