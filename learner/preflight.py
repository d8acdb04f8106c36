"""Tries a network and a loss before a run starts: builds them, stores them, makes an update and plays the result."""

from dataclasses import replace

import numpy as np
import torch

from flappy_core.codec import unpack
from flappy_core.errors import DivergedError, InputError
from flappy_core.messages import Progress, Sample
from flappy_core.policy.policy import Policy
from flappy_core.task import Task
from flappy_core.transitions import as_rows
from flappy_core.user_code import blamed_on
from learner.blueprint import Blueprint
from learner.devices import seeded
from learner.heads import Head
from learner.learner import Learner
from learner.modules import QNetwork, tensors_of
from learner.settings import LearnerSettings
from learner.shapes import Shapes
from learner.tracing import trace

_CPU = torch.device("cpu")
_TOLERANCE = 2e-3  # of the largest Q-value


def preflight(
    task: Task, blueprint: Blueprint, settings: LearnerSettings, observations: np.ndarray
) -> tuple[Blueprint, Shapes]:
    """The blueprint with its graph, and the shapes of its weights. `observations` are a few that the game gave."""
    with blamed_on("the encoder fails"), seeded(0, _CPU):
        module = QNetwork(task, blueprint)
        with torch.no_grad():
            module.eval()(*_inputs(task, blueprint, observations))
        if not blueprint.plain_stack:
            blueprint = replace(blueprint, graph=trace(module, _inputs(task, blueprint, observations)))
    with blamed_on("an update fails"):
        policy, weights = _after_an_update(task, replace(blueprint, initial={}), settings, observations)
    if not blueprint.plain_stack:
        with blamed_on("the encoder fails"), seeded(1, _CPU):
            _compare(task, blueprint, policy, weights, observations)
    return blueprint, {name: tuple(tensor.shape) for name, tensor in tensors_of(module).items()}


def _inputs(task: Task, blueprint: Blueprint, observations: np.ndarray) -> list[torch.Tensor]:
    arrays = task.spec.split(observations) if blueprint.make_encoder else [task.features(task.spec, observations)]
    return [torch.tensor(np.array(array, np.float32)) for array in arrays]


def _after_an_update(
    task: Task, blueprint: Blueprint, settings: LearnerSettings, observations: np.ndarray
) -> tuple[Policy, dict[str, np.ndarray]]:
    size = settings.batch_size
    records = np.zeros((1, size), task.record)
    order = np.arange(size) % len(observations)
    records["observation"], records["next_observation"] = observations[order], observations[order - 1]
    records["action"], records["return"], records["discount"] = np.arange(size) % task.actions, order % 2, 0.9
    for name in ("mask", "next_mask") if task.masked else ():
        records[name] = True
    plain = {"scale_observations": False, "scale_returns": False}
    settings = settings.model_copy(update={"learning_rate": min(settings.learning_rate, 1e-3)} | plain)
    learner = Learner(task, blueprint, settings, beta=0, device="cpu", seed=np.random.SeedSequence(0))
    sample = Sample(0, np.zeros((1, size), np.int64), np.ones((1, size), np.float32), as_rows(records))
    try:
        learner.train(1, Progress(), sample.pack())
    except DivergedError:
        raise InputError("the first update gives NaN or infinity, from the encoder, the loss or its gradient") from None
    return Policy.unpack(learner.policy()), unpack(learner.get_state())["tensors"]["average"]


def _compare(
    task: Task, blueprint: Blueprint, policy: Policy, weights: dict[str, np.ndarray], observations: np.ndarray
) -> None:
    """With a module that is built anew and given the weights, as it is after a restart."""
    module, head = QNetwork(task, blueprint).eval(), Head(blueprint.network, task.actions, _CPU)
    with torch.no_grad():
        for name, tensor in tensors_of(module).items():
            tensor.copy_(torch.tensor(weights[name]))

        def values(batch: np.ndarray) -> np.ndarray:
            return head.values(head.join(module(*_inputs(task, blueprint, batch)))).numpy()

        expected = values(observations)

        def agrees(found: np.ndarray) -> bool:
            return np.abs(found - expected[:, : found.shape[1]]).max() <= _TOLERANCE * np.abs(expected).max() + 1e-6

        if not agrees(values(observations)):
            reason = "it is random in evaluation mode. Pass training=self.training to dropout, or use nn.Dropout."
        elif not all(agrees(values(observations[:count])) for count in (1, 2)):
            reason = "in evaluation mode, its answer for one observation depends on the others in the batch."
        elif not all(agrees(policy.values(observations[:count])) for count in (1, 2, len(observations))):
            reason = (
                "its ONNX graph gives other values than the module. If it holds a random tensor that is neither a "
                "parameter nor a buffer, use register_buffer."
            )
        else:
            return
    raise InputError(f"the network cannot be stored: {reason}")
