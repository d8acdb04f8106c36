"""The built-in losses, on Q-values and on return distributions, each with its gradient written out."""

from typing import NamedTuple, Protocol

import torch
from torch import Tensor

from learner.batches import Batch
from learner.heads import Head, best_actions
from learner.settings import LearnerSettings, NetworkSettings


class Fit(NamedTuple):
    """What an update found for each transition, (1, batch) each."""

    errors: Tensor
    """Their sizes are the priorities."""
    values: Tensor
    """Q of the action taken."""
    residuals: Tensor
    """What the loss's `losses` takes."""


class Loss(Protocol):
    def fit(self, online: Tensor, target: Tensor, batch: Batch) -> tuple[Tensor, Fit]:
        """First the gradient of the weighted mean loss, with respect to `online`'s columns for the observations.

        Both are (actions * atoms, N). `online` has a column for each observation and, under double DQN, then one for
        each next observation. `target` has only those.
        """

    def losses(self, residuals: Tensor) -> Tensor:
        """Only for the metrics, so it runs once a round."""


def pick_loss(settings: LearnerSettings, network: NetworkSettings, head: Head) -> Loss:
    return CategoricalLoss(settings, network, head) if network.atoms > 1 else QLoss(settings)


def next_actions(online: Tensor, target: Tensor, batch: Batch, head: Head | None, double: bool) -> Tensor:
    """(1, batch): the best at each next observation, by the online network under double DQN or else by the target."""
    chooser = online[:, target.shape[1] :] if double else target
    masks = batch.masks[:, target.shape[1] :] if batch.masks.numel() else None
    best = best_actions(head.values(chooser) if head else chooser, masks)
    return torch.where(batch.repeats, batch.actions, best) if batch.repeats.numel() else best


class QLoss:
    """Huber or squared loss on the temporal-difference error."""

    def __init__(self, settings: LearnerSettings) -> None:
        self._double, self._huber = settings.double, settings.loss == "huber"
        self._gap = settings.action_gap

    def fit(self, online: Tensor, target: Tensor, batch: Batch) -> tuple[Tensor, Fit]:
        later = target.gather(0, next_actions(online, target, batch, None, self._double))
        values = online.gather(0, batch.actions)
        errors = values - batch.returns.addcmul(batch.discounts, later)
        if self._gap:
            now = online[:, : target.shape[1]]
            masks = batch.masks[:, : now.shape[1]] if batch.masks.numel() else None
            errors.add_(now.gather(0, best_actions(now, masks)) - values, alpha=self._gap)
        slopes = errors.clamp(-1, 1) if self._huber else 2 * errors
        gradient = torch.zeros_like(target).scatter_(0, batch.actions, slopes.mul_(batch.weights))
        return gradient, Fit(errors, values, errors)

    def losses(self, residuals: Tensor) -> Tensor:
        if self._huber:
            return torch.nn.functional.huber_loss(residuals, torch.zeros_like(residuals), "none")
        return residuals**2


class CategoricalLoss:
    """C51: the Kullback-Leibler divergence from the projected distribution of the target's returns."""

    def __init__(self, settings: LearnerSettings, network: NetworkSettings, head: Head) -> None:
        self._double, self._head, self._low, self._atoms = settings.double, head, network.value_min, network.atoms
        self._spacing = (network.value_max - network.value_min) / (network.atoms - 1)

    def fit(self, online: Tensor, target: Tensor, batch: Batch) -> tuple[Tensor, Fit]:
        shape, support = (1, self._atoms, target.shape[1]), self._head.support
        best, taken = (
            next_actions(online, target, batch, self._head, self._double).expand(shape),
            batch.actions.expand(shape),
        )
        online, target = online.unflatten(0, (-1, self._atoms)), target.unflatten(0, (-1, self._atoms))
        wanted = self.project(target.gather(0, best)[0].softmax(0), batch.returns, batch.discounts)
        log_predicted = online.gather(0, taken)[0].log_softmax(0)
        predicted = log_predicted.exp()
        divergence = (wanted * (wanted.clamp(min=1e-30).log() - log_predicted)).sum(0, keepdim=True)
        gradient = torch.zeros_like(target).scatter_(0, taken, ((predicted - wanted) * batch.weights)[None])
        values = support[None] @ predicted
        return gradient.flatten(0, 1), Fit(values - support @ wanted, values, divergence)

    def project(self, probabilities: Tensor, returns: Tensor, discounts: Tensor) -> Tensor:
        """Move each atom of (atoms, batch) by the Bellman update and share its mass between its two neighbours."""
        moved = returns.addcmul(self._head.support[:, None], discounts)
        position = ((moved - self._low) / self._spacing).nan_to_num_().clamp_(0, self._atoms - 1)
        below = position.floor().clamp_(max=self._atoms - 2)
        upper, index = probabilities * (position - below), below.long()
        projected = torch.zeros_like(probabilities).scatter_add_(0, index, probabilities - upper)
        return projected.scatter_add_(0, index + 1, upper)

    def losses(self, residuals: Tensor) -> Tensor:
        return residuals
