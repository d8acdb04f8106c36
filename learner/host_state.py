"""A record of what a user's code holds outside of the device, to find out whether running it changes any of that."""

import io
import random
import sys
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from types import ModuleType

import cloudpickle
import numpy as np
import torch
from torch import Tensor, nn

from flappy_core.packages import is_installed


class _Pickler(cloudpickle.Pickler):
    def __init__(self, file: io.BytesIO, identity: Callable[[object], int | None]) -> None:
        self._identity = identity
        super().__init__(file)

    def persistent_id(self, value: object) -> int | None:
        return self._identity(value)


class HostState:
    def __init__(self, code: Sequence[object], device: torch.device) -> None:
        """Of modules and functions, with the globals that they name and the host's random generators."""
        self._device, self._seen = device, list[Tensor]()
        self.data: bytes | None = None
        """None if it cannot be recorded."""
        generators = random.getstate(), np.random.get_state(), torch.get_rng_state().numpy()
        with ExitStack() as cleanup, suppress(Exception):  # pickling raises errors of every kind
            for module in _users_modules(code):
                if module.__name__ not in cloudpickle.list_registry_pickle_by_value():
                    cloudpickle.register_pickle_by_value(module)
                    cleanup.callback(cloudpickle.unregister_pickle_by_value, module)
            _Pickler(file := io.BytesIO(), self._identity).dump((code, generators))
            self.data = file.getvalue()

    def _identity(self, value: object) -> int | None:
        """A graph repeats changes within a tensor on the device, but does not put one in another's place."""
        if not (isinstance(value, Tensor) and value.device == self._device):
            return None
        self._seen.append(value)  # so that no later one gets its id
        return id(value)


def _users_modules(code: Sequence[object]) -> set[ModuleType]:
    parts = [part for each in code for part in (each.modules() if isinstance(each, nn.Module) else [each])]
    modules = {sys.modules.get(getattr(getattr(part, "func", part), "__module__", "")) for part in parts}
    return {m for m in modules if m and (file := getattr(m, "__file__", None)) and not is_installed(Path(file))}
