"""From a batch to the gradient of the parameters: by a built-in loss on any network, or by a user's under autograd."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

import torch
from torch import Tensor

from flappy_core.errors import InputError
from flappy_core.spec import ObservationSpec
from learner.batches import Batch
from learner.heads import Head
from learner.losses import Fit, Loss
from learner.module_networks import ModuleNetworks
from learner.networks import Networks
from learner.scaling import ReturnScaler


class Objective(Protocol):
    def prepare(self, columns: Sequence[Tensor]) -> list[Tensor]:
        """From a chunk's columns to its `Batch.inputs`."""

    def __call__(self, batch: Batch) -> Fit:
        """Leaves the gradient in the networks."""

    def losses(self, residuals: Tensor) -> Tensor: ...


class BuiltInObjective:
    def __init__(self, networks: Networks, head: Head, loss: Loss) -> None:
        self._networks, self._head, self._loss = networks, head, loss
        self.prepare, self.losses = networks.prepare, loss.losses

    def __call__(self, batch: Batch) -> Fit:
        online, target = self._networks.forward(batch.inputs)
        gradient, fit = self._loss.fit(self._head.join(online), self._head.join(target), batch)
        self._networks.backward(self._head.backward(online, gradient))
        return fit


class Transitions(NamedTuple):
    """The batch that a user's loss gets. Observations are float32, in the environment's own shape."""

    observations: Any
    actions: Tensor
    """(N,) int64, counted from 0."""
    returns: Tensor
    """(N,) the discounted rewards of up to n steps."""
    discounts: Tensor
    """(N,) the factor on the next observation's value: 0 after a termination."""
    next_observations: Any
    masks: Tensor
    """(N, actions) booleans: the legal actions, which are all of them in a game without masks."""
    next_masks: Tensor


class QFunction:
    """A network as a user's loss sees it: in the game's own units."""

    def __init__(
        self, networks: ModuleNetworks, head: Head, spec: ObservationSpec, units: Tensor, online: bool
    ) -> None:
        """`units` are the scale and the shift of the network's outputs."""
        self._networks, self._head, self._spec, self._online = networks, head, spec, online
        self._scale, self._shift = units
        self.support = head.support if head.atoms > 1 else None
        self.answers: list[tuple[Any, Tensor]] = []
        """What it was asked in this update, with the joined outputs."""

    def __call__(self, observations: Any) -> Tensor:
        """Q-values, (N, actions)."""
        return self._head.values(self.joined(observations)).T * self._scale + self._shift

    def logits(self, observations: Any) -> Tensor:
        """Of a categorical head, (N, actions, atoms)."""
        return self.joined(observations).T.unflatten(1, (-1, self._head.atoms))

    def joined(self, observations: Any) -> Tensor:
        networks = self._networks
        online = networks.training if torch.is_grad_enabled() else networks.evaluating
        inputs = networks.prepare([column.pick(observations)[None] for column in self._spec.columns])
        joined = self._head.join(networks.run(online if self._online else networks.frozen, [x[0] for x in inputs]))
        self.answers.append((observations, joined))
        return joined


class UsersObjective:
    def __init__(
        self, networks: ModuleNetworks, head: Head, spec: ObservationSpec, units: ReturnScaler, loss: Callable[..., Any]
    ) -> None:
        self._networks, self._head, self._spec, self._scaler, self._loss = networks, head, spec, units, loss
        self._units = networks.online.new_empty(2)  # a captured graph would keep a Python number as it first was
        self._online, self._target = (QFunction(networks, head, spec, self._units, online) for online in (True, False))

    def prepare(self, columns: Sequence[Tensor]) -> list[Tensor]:
        self._units.copy_(torch.tensor([self._scaler.scale, self._scaler.shift]), non_blocking=True)
        return [column.float() for column in columns]

    def __call__(self, batch: Batch) -> Fit:
        size = len(batch.returns)
        now, later = (self._spec.nest([x[part] for x in batch.inputs]) for part in (slice(size), slice(size, None)))
        legal = batch.masks if batch.masks.numel() else batch.actions.new_ones(1, 1, dtype=torch.bool)
        masks = legal.expand(self._head.actions, 2 * size).T
        self._networks.resample_noise()
        self._online.answers, self._target.answers = [], []
        with torch.enable_grad():
            transitions = Transitions(now, batch.actions[0], batch.returns, batch.discounts, later, *masks.split(size))
            losses, priorities = _checked(self._loss(transitions, self._online, self._target), size)
            self._networks.differentiate((losses * batch.weights).sum() / self._units[0])
        asked = (joined for observations, joined in self._online.answers if observations is now)
        values = self._head.values(self._online.joined(now) if (found := next(asked, None)) is None else found)
        errors = priorities.detach().float()[None] / self._units[0]
        return Fit(errors, values.gather(0, batch.actions), losses.detach().float()[None])

    def losses(self, residuals: Tensor) -> Tensor:
        return residuals


def _checked(result: Any, size: int) -> tuple[Tensor, Tensor]:
    parts = result if isinstance(result, tuple | list) else [result]
    if len(parts) != 2 or not all(isinstance(part, Tensor) and part.shape == (size,) for part in parts):
        found = " and ".join(f"shape {tuple(p.shape)}" if isinstance(p, Tensor) else type(p).__name__ for p in parts)
        raise InputError(
            f"the loss must give (losses, priorities), two tensors with a value for each of the batch's {size} "
            f"transitions, and gave {found}"
        )
    if not parts[0].requires_grad:
        raise InputError("the losses have no gradient. Compute them from `online`, outside of torch.no_grad().")
    return parts[0], parts[1]
