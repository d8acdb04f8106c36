"""The dueling head, and the losses on Q-values and on return distributions, each with its gradient."""

from typing import NamedTuple

import torch
from torch import Tensor

from learner.settings import LearnerSettings, NetworkSettings


class Batch(NamedTuple):
    features: Tensor  # (features + 1, 2 * batch): the observations, then the later ones
    taken: Tensor  # (actions, batch), one-hot
    returns: Tensor  # (batch,)
    discounts: Tensor  # (batch,)
    weights: Tensor  # (batch,) importance weights over the batch size


class Fit(NamedTuple):
    gradient: Tensor  # of the weighted mean loss, in the shape of the head's output
    errors: Tensor  # (batch,) temporal-difference errors of the Q-values, whose sizes are the priorities
    values: Tensor  # (batch,) Q of the action taken
    residuals: Tensor  # (batch,) what the loss's `losses` takes


class DuelingHead:
    """Joins a value and advantages, ((1 + actions) * atoms, N), into (actions * atoms, N)."""

    def __init__(self, settings: NetworkSettings, actions: int, device: torch.device) -> None:
        self._kind, self._actions = settings.dueling, actions
        advantages = torch.eye(actions) - (1 / actions if self._kind == "mean" else 0)
        self._join = torch.cat([torch.ones(actions, 1), advantages], dim=1).to(device)
        self._split = self._join.T.contiguous()

    def forward(self, outputs: Tensor) -> Tensor:
        if self._kind == "none":
            return outputs
        streams = outputs.view(1 + self._actions, -1)
        joined = self._join.mm(streams)
        if self._kind == "max":
            joined -= streams[1:].amax(0)
        return joined.view(-1, outputs.shape[1])

    def backward(self, outputs: Tensor, gradient: Tensor) -> Tensor:
        if self._kind == "none":
            return gradient
        columns = gradient.shape[1]
        streams = self._split.mm(gradient.view(self._actions, -1))
        if self._kind == "max":
            best = outputs[:, :columns].reshape(1 + self._actions, -1)[1:].max(0, keepdim=True).indices
            streams[1:].scatter_add_(0, best, -streams[:1])
        return streams.view(-1, columns)


class QLoss:
    """Huber or squared loss on the temporal-difference error."""

    def __init__(self, settings: LearnerSettings) -> None:
        self._double, self._huber = settings.double, settings.loss == "huber"

    def fit(self, online: Tensor, target: Tensor, batch: Batch) -> Fit:
        """`online` has the observations' columns and, for double DQN, the later ones'; `target` the later ones'."""
        size = target.shape[1]
        if self._double:
            later = target.gather(0, online[:, size:].max(0, keepdim=True).indices)[0]
        else:
            later = target.amax(0)
        values = (online[:, :size] * batch.taken).sum(0)
        errors = values - batch.returns.addcmul(batch.discounts, later)
        slopes = errors.clamp(-1, 1) if self._huber else 2 * errors
        return Fit(batch.taken * slopes.mul_(batch.weights), errors, values, errors)

    def losses(self, errors: Tensor) -> Tensor:
        return torch.nn.functional.huber_loss(errors, torch.zeros_like(errors), "none") if self._huber else errors**2


class CategoricalLoss:
    """C51: the Kullback-Leibler divergence from the projected distribution of the target's returns."""

    def __init__(self, settings: LearnerSettings, network: NetworkSettings, device: torch.device) -> None:
        self._double, self._low, self._atoms = settings.double, network.value_min, network.atoms
        self._spacing = (network.value_max - network.value_min) / (network.atoms - 1)
        self.support = torch.linspace(network.value_min, network.value_max, network.atoms, device=device)

    def fit(self, online: Tensor, target: Tensor, batch: Batch) -> Fit:
        size = target.shape[1]
        online, later = online.unflatten(0, (-1, self._atoms)), target.unflatten(0, (-1, self._atoms)).softmax(1)
        chooser = online[:, :, size:].softmax(1) if self._double else later
        best = (self.support @ chooser).max(0).indices
        wanted = self.project(later.gather(0, best.expand(1, self._atoms, size))[0], batch.returns, batch.discounts)
        taken = batch.taken[:, None]
        log_predicted = (online[:, :, :size] * taken).sum(0).log_softmax(0)
        predicted = log_predicted.exp()
        divergence = (wanted * (wanted.clamp(min=1e-30).log() - log_predicted)).sum(0)
        gradient = taken * ((predicted - wanted) * batch.weights)
        values = self.support @ predicted
        return Fit(gradient.view(-1, size), values - self.support @ wanted, values, divergence)

    def project(self, probabilities: Tensor, returns: Tensor, discounts: Tensor) -> Tensor:
        """Move each atom of (atoms, batch) by the Bellman update and share its mass between its two neighbours."""
        moved = returns.addcmul(self.support[:, None], discounts)
        position = ((moved - self._low) / self._spacing).nan_to_num_().clamp_(0, self._atoms - 1)
        below = position.floor().clamp_(max=self._atoms - 2)
        upper, index = probabilities * (position - below), below.long()
        return (
            torch.zeros_like(probabilities)
            .scatter_add_(0, index, probabilities - upper)
            .scatter_add_(0, index + 1, upper)
        )

    def losses(self, divergences: Tensor) -> Tensor:
        return divergences
