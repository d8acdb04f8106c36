"""Opens what earlier releases stored: their settings, and checkpoints of format 1."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from distributed.options.resolve import build, flatten
from distributed.options.settings import Settings
from flappy_core.codec import pack, unpack
from flappy_core.messages import Priorities, Sample
from flappy_core.policy.features import Features
from flappy_core.spec import ObservationSpec
from flappy_core.storage.checkpoints import Checkpoint
from flappy_core.task import Task
from flappy_core.transitions import as_rows, transition_dtype
from learner.settings import NetworkSettings
from learner.shapes import Weights, layer_names, weight_shapes

BEFORE_THEY_EXISTED = {
    "wrappers": (),
    "action_masks": False,
    "env_copies": None,
    "picture_size": None,
    "encoder": None,
    "loss": None,
    "init_from": None,
    "actor.cut_returns": False,
    "actor.episodic_life": False,
    "actor.clip_rewards": False,
    "replay.gigabytes": None,
    "network.cnn": "none",
    "learner.bfloat16": True,
    "learner.skip_background": True,
    "exploration.opening": 0,
    "exploration.persistence": 0,
    "flow.early_samples": 0,
    "flow.ramp": False,
    "network.layer_norm": False,
    "learner.consistent": False,
    "learner.action_gap": 0,
    "learner.scale_observations": False,
    "learner.scale_returns": False,
    "learner.warmup_updates": 0,
    "learner.max_grad_norm": None,
    "learner.cuda_graph": True,
    "evaluation.lead": None,
    "evaluation.share": None,
    "evaluation.picking_episodes": None,
}
"""What a run that is older than one of these settings did, whatever its default becomes."""


def stored_settings(stored: dict[str, Any]) -> Settings:
    return build(Settings, BEFORE_THEY_EXISTED | flatten(stored))


def is_format_1(checkpoint: Checkpoint) -> bool:
    return "judge" in checkpoint.state


def best_of(checkpoint: Checkpoint) -> dict[str, Any] | None:
    return checkpoint.state["judge" if is_format_1(checkpoint) else "evaluation"]["best"]


def observed_by(checkpoint: Checkpoint) -> tuple[ObservationSpec, Features]:
    """Format 1 had every observation as a float32 vector, and every feature as a dense layer."""
    state = checkpoint.state
    if not is_format_1(checkpoint):
        return ObservationSpec.from_fields(state["spec"]), Features.from_fields(state["features"])
    features = Features.from_fields({"encodings": [], "layers": state["features"]})
    return ObservationSpec.vector(features.layers[0].inputs), features


def upgraded(checkpoint: Checkpoint, task: Task) -> Checkpoint:
    """As the current format has it. The files stay as they are."""
    if not is_format_1(checkpoint):
        return checkpoint
    state, settings = dict(checkpoint.state), stored_settings(checkpoint.state["settings"])
    pipeline = dict(state["pipeline"])
    learner = pipeline.pop("learner")
    if waiting := pipeline["priorities"]:
        pipeline["priorities"] = [[Priorities(**unpack(message)).pack() for message in shard] for shard in waiting]
    state |= {
        "spec": task.spec.to_fields(),
        "features": task.features.to_fields(),
        "evaluation": {"early": []} | state.pop("judge"),
        "pipeline": pipeline,
        "learner": learner and _learner(unpack(learner), task, settings.network),
        "roles": {name: _actor(unpack(own)) if "actor" in name else own for name, own in state["roles"].items()},
    }
    return _Format1(checkpoint.path, state, checkpoint.parts, task.spec)


@dataclass(frozen=True)
class _Format1(Checkpoint):
    spec: ObservationSpec

    def read_part(self, shard: int, part: int) -> bytes:
        fields = unpack(super().read_part(shard, part))
        return pack(fields | {"rows": _rows(fields["rows"], self.spec)})


def _rows(floats: np.ndarray, spec: ObservationSpec) -> np.ndarray:
    """A row was the observation, the next one, the action, the return and the discount."""
    records = np.zeros(floats.shape[:-1], transition_dtype(spec))
    columns = np.split(floats, np.cumsum([spec.size, spec.size, 1, 1]), axis=-1)
    for name, column in zip(records.dtype.names or (), columns, strict=True):
        records[name] = column.reshape(records[name].shape)
    return as_rows(records)


def _learner(state: dict[str, Any], task: Task, network: NetworkSettings) -> bytes:
    state["tensors"] = {part: _named(flat, task, network) for part, flat in state["tensors"].items()}
    if unfinished := state["unfinished"]:
        samples = map(unpack, unfinished["messages"])
        unfinished["messages"] = [Sample(**s | {"rows": _rows(s["rows"], task.spec)}).pack() for s in samples]
    return pack(state)


def _named(flat: np.ndarray, task: Task, network: NetworkSettings) -> Weights:
    """The vector had each convolution's kernel and bias, then each matrix with its bias as a last column.

    A noisy network's second half was the scale of each of those. Convolutions no longer have noise.
    """
    shapes, weights = weight_shapes(task, network), {}
    for suffix, rest in zip(("", "_scale"), np.split(flat, 2 if network.noise else 1), strict=False):
        for name in (name for name in shapes if name.startswith("convolutions")):
            part, rest = np.split(rest, [np.prod(shapes[name])])
            weights[name + suffix] = part.reshape(shapes[name])
        for layer in layer_names(network):
            units, inputs = shapes[f"{layer}.weight"]
            part, rest = np.split(rest, [units * (inputs + 1)])
            matrix = part.reshape(units, inputs + 1)
            weights |= {f"{layer}.weight{suffix}": matrix[:, :-1], f"{layer}.bias{suffix}": matrix[:, -1]}
    return {name: weights[name] for name in shapes}


def _actor(state: dict[str, Any]) -> bytes:
    """Its fields had the names of the attributes that held them. Only the built-in games were saved."""
    names = {"lengths": "_lengths", "scores": "_scores", "limits": "_limits", "uncounted": "_rehearsing"}
    window = state["window"]
    observations = {name: window[name].view(np.uint8) for name in ("observations", "next_observations")}
    return pack(
        {
            "episodes": {name: state[attribute] for name, attribute in names.items()},
            "n_step": window | observations,
            "engine": state["engine"] and _engine(state["engine"]),
            "rng": state["rng"],
        }
    )


def _engine(state: dict[str, Any]) -> dict[str, Any]:
    if "frames" in state:
        return {"engine": _engine(state["engine"]), "frames": [state["frames"]]}
    return {name.lstrip("_"): array for name, array in state.items()}
