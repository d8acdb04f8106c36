"""Any network that is not a plain stack of layers, as an ONNX graph that onnxruntime runs.

The weights are inputs of the graph. So it is traced once for a whole run, and new weights need no new session.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from typing import Any, Self

import numpy as np

from flappy_core.errors import InputError
from flappy_core.policy.layers import draw_noise

OPSET = 18


def input_name(number: int) -> str:
    return f"input_{number}"


@dataclass(frozen=True, eq=False)
class Graph:
    model: bytes
    """From float32 inputs with a batch axis, and from the weights, to the last layer's (units, N)."""
    weights: dict[str, np.ndarray]
    """The module's parameters and buffers, by their names in torch."""
    units: int
    noise: dict[str, np.ndarray] = field(default_factory=dict)
    """For each noisy layer, the scales of its weights and, as a last column, of its bias. Only actors get them."""

    def __call__(self, inputs: Sequence[np.ndarray]) -> np.ndarray:
        if not len(inputs[0]):
            return np.empty((self.units, 0), np.float32)
        feed = self._fed_weights | {input_name(number): array for number, array in enumerate(inputs)}
        try:
            (outputs,) = _session(self.model).run(None, feed)
            return outputs.reshape(self.units, len(inputs[0]))
        except Exception as error:  # onnxruntime's have no common base
            raise _cannot_run(error) from None

    @cached_property
    def _fed_weights(self) -> dict[str, np.ndarray]:
        used = {each.name for each in _session(self.model).get_inputs()}
        return {name: array for name, array in self.weights.items() if name in used}

    def with_noise(self, rng: np.random.Generator) -> Self:
        weights = dict(self.weights)
        for layer, scales in self.noise.items():
            drawn = draw_noise(scales, rng)
            for name, part in ((f"{layer}.weight", drawn[:, :-1]), (f"{layer}.bias", drawn[:, -1])):
                weights[name] = weights[name] + part
        return replace(self, weights=weights, noise={})

    def to_fields(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.__dataclass_fields__}

    def is_well_formed(self) -> bool:
        arrays = all(isinstance(array, np.ndarray) for array in self.weights.values())
        return isinstance(self.model, bytes) and arrays and type(self.units) is int and isinstance(self.noise, dict)


@lru_cache(maxsize=4)
def _session(model: bytes) -> Any:
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.log_severity_level = 4  # failures are raised
    try:
        return onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
    except Exception as error:
        raise _cannot_run(error) from None


def _cannot_run(error: Exception) -> InputError:
    return InputError(f"onnxruntime cannot run the policy's network: {' '.join(str(error).split()):.400}")
