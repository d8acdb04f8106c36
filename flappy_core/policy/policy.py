"""A trained network with all that it needs to play, and nothing that needs torch or the user's code."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np

from flappy_core.codec import pack, unpack
from flappy_core.errors import InputError
from flappy_core.masks import MaskSource, best_action, mask_columns, read_masks
from flappy_core.pictures import can_shrink_to
from flappy_core.policy import format_1
from flappy_core.policy.features import Features
from flappy_core.policy.graph import Graph
from flappy_core.policy.layers import Layer, LayerStack, compile_layers
from flappy_core.spec import ObservationSpec
from flappy_core.storage.files import Format

POLICY_FORMAT = Format("policy", 2)
POLICY_FILE = "policy.msgpack"
Dueling = Literal["none", "mean", "max"]


@dataclass(frozen=True, eq=False)
class Policy:
    """Call it on what the environment gives: one observation for an action, or a batch for an array of them."""

    spec: ObservationSpec
    features: Features | None
    """None where the network, a user's encoder, takes the columns themselves."""
    network: LayerStack | Graph
    dueling: Dueling = "none"
    support: np.ndarray | None = None
    """The return that each atom of a categorical head stands for."""
    names: tuple[str, ...] = ()
    """The keys of a vector's values, in order, where the game can also give it as a dictionary."""
    game: dict[str, Any] = field(default_factory=dict)
    """The settings of the game that it was trained on."""
    architecture: dict[str, Any] = field(default_factory=dict)
    """The settings that build its network again, for a run that starts from it."""
    first_action: int = 0
    """The game's number for the first action."""
    updates: int = 0
    choices: np.ndarray | None = None
    """For `MultiDiscrete` actions, the combination that each action stands for."""
    masked: MaskSource | None = None
    """Where its game said which actions were legal, if it did."""
    raw_spec: ObservationSpec | None = None
    """What it is called on, where it first shrinks pictures to fit `spec`."""

    @classmethod
    def of_layers(cls, layers: Sequence[Layer], **fields: Any) -> Self:
        """A policy over a float32 vector."""
        return cls(ObservationSpec.vector(layers[0].inputs), Features(), LayerStack(tuple(layers)), **fields)

    def __call__(self, observation: Any, mask: Any = None) -> Any:
        """The best legal action. A `mask` has 1 for each of those; an observation's own `action_mask` needs none."""
        observations, one = self._read(observation)
        actions = self.act(observations, self._masks(observations, mask))
        if self.choices is not None:
            return self.choices[actions][0] if one else self.choices[actions]
        return int(actions[0]) + self.first_action if one else actions + self.first_action

    def _masks(self, observations: np.ndarray, given: Any) -> np.ndarray | None:
        count = len(observations)
        if given is None and self.masked == "observation":
            frames = self.game.get("frame_stack", 1)
            parts = [observations[c.name].reshape(count, frames, c.size // frames) for c in mask_columns(self.spec)]
            given = np.concatenate([part[:, -1] for part in parts], axis=1)
        if given is None:
            return None
        try:
            masks = read_masks(given, self.actions, self.choices)
        except ValueError as error:
            raise InputError(f"the mask has {error}") from None
        if masks.shape[:-1] not in ((), (1,), (count,)):
            raise InputError(f"the mask has shape {masks.shape}, and there are {count} observations")
        if not masks.any(-1).all():
            raise InputError("the mask allows no action. Once an episode has ended, reset before asking for one.")
        return np.broadcast_to(masks, (count, self.actions))

    def q_values(self, observation: Any) -> np.ndarray:
        """(actions,) for one observation, and (N, actions) for a batch."""
        observations, one = self._read(observation)
        values = self.values(observations).T
        return values[0] if one else values

    def _read(self, observation: Any) -> tuple[np.ndarray, bool]:
        if self.names and isinstance(observation, Mapping):
            if missing := [name for name in self.names if name not in observation]:
                raise InputError(f"the observation lacks {', '.join(missing)}")
            observation = np.transpose([observation[name] for name in self.names])
        observations, one = (self.raw_spec or self.spec).read(observation)
        if self.raw_spec:
            from flappy_core.resizing import resize

            observations = resize(self.raw_spec, self.spec, observations)
        if self.features and (unknown := self.features.unknown_value(self.spec, observations)):
            raise InputError(unknown)
        return observations, one

    def act(self, observations: np.ndarray, masks: np.ndarray | None = None) -> np.ndarray:
        """Greedy actions, counted from 0, for an unchecked batch of the spec's dtype. A tie goes to the lowest."""
        return best_action(self.preferences(observations), masks)

    def values(self, observations: np.ndarray) -> np.ndarray:
        """Q-values, (actions, N)."""
        return self._values(self._outputs(observations))

    def preferences(self, observations: np.ndarray) -> np.ndarray:
        """(actions, N) numbers in the order of the Q-values. A dueling network's advantages are enough for that."""
        outputs = self._outputs(observations)
        if self.support is not None:
            return self._values(outputs)
        return outputs if self.dueling == "none" else outputs[1:]

    @property
    def layers(self) -> tuple[Layer, ...]:
        """Of a plain stack: those of the features, then the learned ones."""
        assert self.features is not None and isinstance(self.network, LayerStack)
        return (*self.features.layers, *self.network.layers)

    @cached_property
    def _outputs(self) -> Callable[[np.ndarray], np.ndarray]:
        """From a batch to the last layer's (units, N)."""
        spec, features, network = self.spec, self.features, self.network
        if isinstance(network, Graph):
            if features is None:
                return lambda batch: network([np.ascontiguousarray(part, np.float32) for part in spec.split(batch)])
            return lambda batch: network([features(spec, batch)])
        assert features is not None
        forward = compile_layers(self.layers)
        return lambda batch: forward(features.encode(spec, batch))

    def __getstate__(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.__dataclass_fields__}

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
        return self.network.units // self.atoms - (self.dueling != "none")

    def with_noise(self, rng: np.random.Generator) -> Self:
        """One draw from a noisy network. Any other is returned as it is."""
        return replace(self, network=self.network.with_noise(rng)) if self.network.noise else self

    def pack(self) -> bytes:
        features = self.features and self.features.to_fields()
        parts = {"spec": self.spec.to_fields(), "features": features, "network": self.network.to_fields()}
        return pack(self.__getstate__() | parts | {"raw_spec": self.raw_spec and self.raw_spec.to_fields()})

    @classmethod
    def unpack(cls, data: bytes) -> Self:
        """Of any format."""
        fields = unpack(data)
        try:
            fields = fields if "spec" in fields else format_1.upgraded(fields)
            features, network = fields["features"], fields["network"]
            parts = {
                "spec": ObservationSpec.from_fields(fields["spec"]),
                "features": None if features is None else Features.from_fields(features),
                "network": Graph(**network) if "model" in network else LayerStack.from_fields(network),
                "names": tuple(fields["names"]),
                "raw_spec": ObservationSpec.from_fields(raw) if (raw := fields.get("raw_spec")) else None,
            }
            policy = cls(**fields | parts)
            well_formed = policy._has_a_well_formed_network() and policy._is_well_formed()
        except (KeyError, TypeError, AttributeError, IndexError, ValueError, ZeroDivisionError, OverflowError):
            well_formed = False
        if not well_formed:
            raise InputError("not a well-formed policy")
        return policy

    def _has_a_well_formed_network(self) -> bool:
        features, network = self.features, self.network
        if isinstance(network, Graph) and not network.is_well_formed():
            return False
        if features is None:
            return isinstance(network, Graph)
        layers = features.layers if isinstance(network, Graph) else self.layers
        sizes = [features.encoded_count(self.spec), *(len(layer.matrix) for layer in layers)]
        return features.fits(self.spec) and all(map(Layer.is_well_formed, layers, sizes))

    def _is_well_formed(self) -> bool:
        return (
            len(self.names) in (0, self.spec.size)
            and self.dueling in ("none", "mean", "max")
            and (self.support is None or (self.support.ndim == 1 and bool(np.isfinite(self.support).all())))
            and self.network.units % self.atoms == 0
            and self.actions >= 1
            and isinstance(self.game, dict)
            and isinstance(self.architecture, dict)
            and isinstance(self.updates, int)
            and isinstance(self.first_action, int)
            and abs(self.first_action) < 2**62
            and (self.choices is None or (self.choices.ndim > 1 and len(self.choices) == self.actions))
            and (self.raw_spec is None or can_shrink_to(self.raw_spec, self.spec))
            and self.masked in (None, "info", "method", *["observation"] * bool(mask_columns(self.spec)))
        )

    def save(self, path: Path | str) -> None:
        POLICY_FORMAT.write(Path(path), self.pack())


def in_current_format(packed: bytes) -> bytes:
    return Policy.unpack(packed).pack()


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
