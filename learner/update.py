"""One gradient step, with clipping, Adam and the target and average blends. It never waits for the device."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from learner.batches import Batch
from learner.losses import Fit
from learner.networks import Networks
from learner.objectives import Objective
from learner.settings import LearnerSettings

_ADAM: dict[str, Any] = {"beta1": 0.9, "beta2": 0.999, "eps": 1e-8, "maximize": False}


class Rates(NamedTuple):
    """What changes from one update to the next. These are tensors, so that a captured graph can take new ones."""

    learning_rate: Tensor
    number: Tensor  # of this update, counted from 1
    target: Tensor
    average: Tensor


def learning_rate(settings: LearnerSettings, done: np.ndarray) -> np.ndarray:
    """For the update that follows `done` updates."""
    risen = np.minimum((done + 1) / max(settings.warmup_updates, 1), 1)
    return settings.learning_rate * risen * np.interp(done, [0, settings.decay_updates], [1, settings.final_rate_share])


def schedule(settings: LearnerSettings, done: int, count: int) -> np.ndarray:
    """The fields of `Rates` for the next `count` updates, (count, fields)."""
    number = np.arange(done + 1, done + count + 1)
    if settings.target_update == "soft":
        target = np.full(count, settings.target_rate)
    else:
        target = (number % settings.target_period == 0) * float(settings.target_unit == "updates")
    average = np.maximum(settings.average_rate, 1 / number)  # a plain mean at first, so the initial weights drop out
    return np.stack([learning_rate(settings, number - 1), number, target, average], axis=1, dtype=np.float32)


class Update:
    def __init__(self, networks: Networks, objective: Objective, settings: LearnerSettings) -> None:
        self._networks, self._objective, self._settings = networks, objective, settings
        self.state = {"online": networks.online, "target": networks.target, "average": networks.online.clone()}
        self.state |= {name: torch.zeros_like(networks.online) for name in ("momentum", "variance", "peak_variance")}
        """Tensors that are laid out as the parameters are."""
        average = {name: tensor.clone() for name, tensor in networks.online_buffers.items()}
        self._buffers = {"online": networks.online_buffers, "target": networks.target_buffers, "average": average}
        # Counters cannot be blended, and a mask of infinities would turn into NaN.
        self._blends = {name: t.is_floating_point() and bool(t.isfinite().all()) for name, t in average.items()}
        self._adam: Any = _ADAM | {"amsgrad": settings.amsgrad, "weight_decay": settings.weight_decay}

    def named(self, part: str, moved: Callable[[Tensor], Tensor] = lambda tensor: tensor) -> dict[str, Tensor]:
        """Views of one part of the state, with a network's buffers. The parameters are `moved` as one tensor."""
        buffers = {name: moved(tensor) for name, tensor in self._buffers.get(part, {}).items()}
        return self._networks.named(moved(self.state[part])) | buffers

    @property
    def written(self) -> dict[str, Tensor]:
        """Every tensor that an update may change."""
        return self.state | {f"{part} {name}": t for part, some in self._buffers.items() for name, t in some.items()}

    def __call__(self, batch: Batch, rates: Rates) -> Fit:
        fit, gradient = self._objective(batch), self._networks.gradient
        if most := self._settings.max_grad_norm:
            gradient = gradient * (most / (gradient.norm() + 1e-6)).clamp_(max=1)
        online, target, average, momentum, variance, peak = self.state.values()
        peaks = [peak] * self._settings.amsgrad
        # The kernel of torch.optim.AdamW(fused=True), whose own bookkeeping would add a tenth to a small update.
        torch._fused_adamw_(
            [online], [gradient], [momentum], [variance], peaks, [rates.number], lr=rates.learning_rate, **self._adam
        )
        target.lerp_(online, rates.target)
        average.lerp_(online, rates.average)
        if self._blends:
            self._follow_buffers("target", rates.target)
            self._follow_buffers("average", rates.average)
        return fit

    def _follow_buffers(self, part: str, rate: Tensor) -> None:
        """At the parameters' rate, so that running statistics stay those of the weights beside them."""
        online, following = self._buffers["online"], self._buffers[part]
        for name, blends in self._blends.items():
            if blends:
                following[name].lerp_(online[name], rate)
            else:
                following[name].copy_(online[name])

    def copy_online(self, part: str) -> None:
        online = self.named("online")
        for name, tensor in self.named(part).items():
            tensor.copy_(online[name])
