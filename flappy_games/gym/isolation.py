"""What an environment's code finds around it: its own global generators, ordinary signals, and no standard output."""

import random
import signal
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import numpy as np

from flappy_core.silence import redirected

_SIGNALS = {signal.SIGINT, signal.SIGTERM, signal.SIGHUP}


class Isolation:
    """Under --serial, actors, the evaluator and the user's own program share a process, but must not share draws."""

    def __init__(self, seed: np.random.SeedSequence) -> None:
        self._seed = int(seed.generate_state(1, np.uint64)[0] >> 1)
        self._numpy: Any = np.random.MT19937(self._seed)
        self._python, self._torch = random.Random(self._seed).getstate(), None
        self._inside = False

    def __call__(self) -> AbstractContextManager[None]:
        return nullcontext() if self._inside else self._enter()

    @contextmanager
    def _enter(self) -> Iterator[None]:
        self._swap_generators()
        self._inside = True
        # A command blocks these, and so would every process that the environment starts.
        mask = signal.pthread_sigmask(signal.SIG_UNBLOCK, _SIGNALS)
        try:
            with redirected(1, 2):
                yield
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
            self._swap_generators()
            self._inside = False

    def _swap_generators(self) -> None:
        numpy_random: Any = np.random
        numpy, python = numpy_random.get_bit_generator(), random.getstate()
        numpy_random.set_bit_generator(self._numpy)
        random.setstate(self._python)
        self._numpy, self._python = numpy, python
        torch: Any = sys.modules.get("torch")
        if torch and (self._torch is not None or not self._inside):
            ours = torch.Generator().manual_seed(self._seed).get_state() if self._torch is None else self._torch
            self._torch = torch.get_rng_state()
            torch.set_rng_state(ours)
