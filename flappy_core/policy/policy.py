"""A trained network as plain arrays."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np

from flappy_core.codec import pack, unpack
from flappy_core.errors import InputError
from flappy_core.storage.files import Format

POLICY_FORMAT = Format("policy", 1)
POLICY_FILE = "policy.msgpack"

Dueling = Literal["none", "mean", "max"]


@dataclass(frozen=True, eq=False)
class Layer:
    """`clip(matrix @ [x, 1], low, high)`. The bias is the matrix's last column; bounds have one entry a unit."""

    matrix: np.ndarray
    low: np.ndarray
    high: np.ndarray

    @classmethod
    def of(cls, matrix: Any, low: Any = -np.inf, high: Any = np.inf) -> Self:
        matrix = np.array(matrix, np.float32)
        low, high = (np.broadcast_to(np.asarray(bound, np.float32), len(matrix)).copy() for bound in (low, high))
        return cls(matrix, low, high)

    @property
    def inputs(self) -> int:
        return self.matrix.shape[1] - 1

    @property
    def arrays(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        return self.matrix, self.low, self.high


@dataclass(frozen=True, eq=False)
class Policy:
    """Call it on one observation for an action, or on an (N, observation size) array for N actions."""

    layers: tuple[Layer, ...]
    """The fixed features first, then the learned layers."""
    dueling: Dueling = "none"
    support: np.ndarray | None = None
    """The return that each atom of a categorical head stands for."""
    names: tuple[str, ...] = ()
    """The observation's keys, in order, where the game gives a dictionary."""
    game: dict[str, Any] = field(default_factory=dict)
    """The settings of the game that it was trained on."""
    first_action: int = 0
    """The game's number for the first action."""
    updates: int = 0
    noise: tuple[np.ndarray, ...] = ()
    """A noisy network's scale for each learned matrix. Only actors get it."""

    def __call__(self, observation: Any) -> Any:
        if isinstance(observation, Mapping):
            if missing := [name for name in self.names if name not in observation]:
                raise InputError(f"the observation lacks {', '.join(missing)}")
            observation = [observation[name] for name in self.names]
        array = np.array(observation, np.float32, order="C")
        size = self.layers[0].inputs
        one = array.shape == (size,) or (size == 1 and array.ndim == 0)
        if not one and not (array.ndim == 2 and array.shape[1] == size) and not (size == 1 and array.ndim == 1):
            raise InputError(f"expected an observation of {size} values or an (N, {size}) array, got {array.shape}")
        if not np.isfinite(array).all():
            raise InputError("the observation holds NaN or infinity")
        actions = self.act(array.reshape(-1, size)) + self.first_action
        return int(actions[0]) if one else actions

    def act(self, observations: np.ndarray) -> np.ndarray:
        """Greedy actions, counted from 0, for an unchecked (N, observation size) array. A tie goes to the lowest."""
        return best_action(self.preferences(observations))

    def values(self, observations: np.ndarray) -> np.ndarray:
        """Q-values, (actions, N)."""
        return self._values(self._outputs(observations))

    def preferences(self, observations: np.ndarray) -> np.ndarray:
        """(actions, N) numbers in the order of the Q-values. A dueling network's advantages are enough for that."""
        outputs = self._outputs(observations)
        if self.support is not None:
            return self._values(outputs)
        return outputs if self.dueling == "none" else outputs[1:]

    @cached_property
    def _outputs(self) -> Callable[[np.ndarray], np.ndarray]:
        from flappy_core.policy.inference import flatten, forward  # numba loads only when a policy is first run

        return partial(forward, *flatten([layer.arrays for layer in self.layers]))

    def logits(self, outputs: np.ndarray) -> np.ndarray:
        """The last layer's units as (actions, atoms, N), with the dueling streams joined."""
        streams = outputs.reshape(len(outputs) // self.atoms, self.atoms, outputs.shape[1])
        if self.dueling == "none":
            return streams
        advantages = streams[1:]
        centre = advantages.max(0) if self.dueling == "max" else advantages.sum(0) / len(advantages)
        return advantages + (streams[0] - centre)

    def _values(self, outputs: np.ndarray) -> np.ndarray:
        logits = self.logits(outputs)
        return logits[:, 0] if self.support is None else self.support @ softmax(logits)

    @property
    def atoms(self) -> int:
        return 1 if self.support is None else len(self.support)

    @property
    def actions(self) -> int:
        return len(self.layers[-1].matrix) // self.atoms - (self.dueling != "none")

    def pack(self) -> bytes:
        fields = {name: getattr(self, name) for name in self.__dataclass_fields__}
        return pack(fields | {"layers": [layer.arrays for layer in self.layers]})

    @classmethod
    def unpack(cls, data: bytes) -> Self:
        fields = unpack(data)
        try:
            fields["layers"] = [Layer(*arrays) for arrays in fields["layers"]]
            policy = cls(**fields | {name: tuple(fields[name]) for name in ("layers", "names", "noise")})
            well_formed = policy._is_well_formed()
        except (KeyError, TypeError, AttributeError, IndexError, ValueError, ZeroDivisionError):
            well_formed = False
        if not well_formed:
            raise InputError("not a well-formed policy")
        return policy

    def _is_well_formed(self) -> bool:
        size = self.layers[0].inputs
        if len(self.names) not in (0, size) or size < 1:
            return False
        for layer in self.layers:
            units = len(layer.matrix)
            shapes = layer.matrix.shape == (units, size + 1) and layer.low.shape == layer.high.shape == (units,)
            types = layer.matrix.dtype == layer.low.dtype == layer.high.dtype == np.float32
            bounds = ((layer.low <= layer.high) & (layer.low < np.inf) & (layer.high > -np.inf)).all()
            if not (units and shapes and types and bounds and np.isfinite(layer.matrix).all()):
                return False
            size = units
        return (
            self.dueling in ("none", "mean", "max")
            and (self.support is None or (self.support.ndim == 1 and bool(np.isfinite(self.support).all())))
            and size % self.atoms == 0
            and self.actions >= 1
            and isinstance(self.game, dict)
            and isinstance(self.updates, int)
            and isinstance(self.first_action, int)
            and abs(self.first_action) < 2**62
        )

    def save(self, path: Path | str) -> None:
        POLICY_FORMAT.write(Path(path), self.pack())


def best_action(values: np.ndarray) -> np.ndarray:
    """argmax over the first axis of (actions, N), which numpy does slowly for two rows."""
    return (values[1] > values[0]).astype(np.int64) if len(values) == 2 else values.argmax(0)


def softmax(logits: np.ndarray) -> np.ndarray:
    """Over the atoms of (actions, atoms, N)."""
    weights = np.exp(logits - logits.max(1, keepdims=True))
    return weights / weights.sum(1, keepdims=True)


def load_policy(source: Path | str) -> Policy:
    """Read a policy file, or a run folder's best policy. Needs neither Ray nor torch, and runs no code from it."""
    path = Path(source).expanduser()
    if path.is_dir():
        path /= POLICY_FILE
    body = POLICY_FORMAT.read(path)
    try:
        return Policy.unpack(body)
    except InputError as error:
        raise InputError(f"{path} is {error}") from None
