"""One gradient step, with Adam and the target and average blends. It never waits for the device."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from flappy_core.task import Task
from learner.compiled.mlp import Network
from learner.compiled.products import products_for
from learner.layout import Layout
from learner.losses import Batch, CategoricalLoss, DuelingHead, Fit, QLoss
from learner.settings import LearnerSettings, NetworkSettings

_BETA1, _BETA2, _EPSILON = 0.9, 0.999, 1e-8
_NEARLY_ZERO = 1e-30  # torch's square root on a CPU is ten times slower on zeros, which dead units give


class Rates(NamedTuple):
    """What changes from one update to the next. These are tensors, so that a captured graph can take new ones."""

    scale: Tensor  # Adam's step is momentum / (scale * sqrt(variance) + offset)
    offset: Tensor
    keep: Tensor  # what weight decay leaves
    target: Tensor
    average: Tensor


def learning_rate(settings: LearnerSettings, done: np.ndarray) -> np.ndarray:
    """For the update that follows `done` updates."""
    return settings.learning_rate * np.interp(done, [0, settings.decay_updates], [1, settings.final_rate_share])


def schedule(settings: LearnerSettings, done: int, count: int) -> np.ndarray:
    """The fields of `Rates` for the next `count` updates, (count, fields)."""
    number = np.arange(done + 1, done + count + 1)
    rate = learning_rate(settings, number - 1)
    step = rate / (1 - _BETA1**number)
    if settings.target_update == "soft":
        target = np.full(count, settings.target_rate)
    else:
        target = (number % settings.target_period == 0) * float(settings.target_unit == "updates")
    scale = 1 / (step * np.sqrt(1 - _BETA2**number))
    average = np.maximum(settings.average_rate, 1 / number)  # a plain mean at first, so the initial weights drop out
    return np.stack([scale, _EPSILON / step, 1 - rate * settings.weight_decay, target, average], axis=1).astype(
        np.float32
    )


class Update:
    def __init__(
        self, task: Task, layout: Layout, network: NetworkSettings, settings: LearnerSettings, parameters: Tensor
    ) -> None:
        self._settings, size = settings, settings.batch_size
        self.state = {name: parameters.clone() for name in ("online", "target", "average")}
        self.state |= {name: torch.zeros_like(parameters) for name in ("momentum", "variance", "peak_variance")}
        design = layout, network, products_for(parameters.device, settings)
        self.online = Network(self.state["online"], *design, size * (1 + settings.double), trained=size)
        self.target = Network(self.state["target"], *design, size)
        self._scratch = torch.empty_like(parameters)
        self._head = DuelingHead(network, task.actions, parameters.device)
        self.loss = CategoricalLoss(settings, network, parameters.device) if network.atoms > 1 else QLoss(settings)

    def __call__(self, batch: Batch, rates: Rates, noise: Tensor | None = None) -> Fit:
        """`noise` is (2, weights): a noisy network's draws for the online and the target pass."""
        fit, gradient = self.gradient(batch, noise)
        online, target, average, momentum, variance, peak = self.state.values()
        momentum.lerp_(gradient, 1 - _BETA1)
        variance.lerp_(torch.mul(gradient, gradient, out=self._scratch), 1 - _BETA2)
        if self._settings.amsgrad:
            variance = torch.maximum(peak, variance, out=peak)
        if self._settings.weight_decay:
            online.mul_(rates.keep)
        deviation = torch.add(variance, _NEARLY_ZERO, out=self._scratch).sqrt_()
        online.addcdiv_(momentum, deviation.mul_(rates.scale).add_(rates.offset), value=-1)
        target.lerp_(online, rates.target)
        average.lerp_(online, rates.average)
        return fit

    def gradient(self, batch: Batch, noise: Tensor | None = None) -> tuple[Fit, Tensor]:
        size = self._settings.batch_size
        self.online.weights.refresh(None if noise is None else noise[0])
        self.target.weights.refresh(None if noise is None else noise[1])
        # Double DQN runs both observations through the online network in one pass.
        outputs = self.online.forward(batch.features if self._settings.double else batch.features[:, :size])
        later = self._head.forward(self.target.forward(batch.features[:, size:]))
        fit = self.loss.fit(self._head.forward(outputs), later, batch)
        return fit, self.online.backward(self._head.backward(outputs, fit.gradient))
