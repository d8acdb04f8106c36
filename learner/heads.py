"""The dueling and categorical heads, over a network's (units, N) outputs."""

import torch
from torch import Tensor

from learner.settings import NetworkSettings

_FEW_ACTIONS = 200


def best_actions(values: Tensor, masks: Tensor | None = None) -> Tensor:
    """(1, N) from (actions, N): the best legal ones. A tie goes to the lowest."""
    if masks is not None:
        values = values.where(masks, -torch.inf)
    if (count := len(values)) <= _FEW_ACTIONS:
        return values.max(0, keepdim=True).indices
    # torch walks down each column in turn, which leaves the cache. These passes go along the rows.
    is_best = torch.ge(values, values.amax(0), out=values.new_empty(values.shape))
    from_the_end = is_best.mul_(torch.arange(count, 0.0, -1, device=values.device)[:, None]).amax(0, keepdim=True)
    return count - from_the_end.long().clamp_(min=1)


class Head:
    def __init__(self, settings: NetworkSettings, actions: int, device: torch.device) -> None:
        self._dueling, self.actions, self.atoms = settings.dueling, actions, settings.atoms
        self._value_less_mean = torch.tensor([[1] + [-1 / actions] * actions], device=device)
        self.support = torch.linspace(settings.value_min, settings.value_max, settings.atoms, device=device)
        """The return that each atom stands for, where there are several."""

    def join(self, outputs: Tensor) -> Tensor:
        """A value and advantages, ((1 + actions) * atoms, N), into (actions * atoms, N)."""
        if self._dueling == "none":
            return outputs
        streams = outputs.reshape(1 + self.actions, -1)
        advantages = streams[1:]
        shift = self._value_less_mean.mm(streams) if self._dueling == "mean" else streams[0] - advantages.max(0).values
        return (advantages + shift).reshape(-1, outputs.shape[1])

    def backward(self, outputs: Tensor, gradient: Tensor) -> Tensor:
        """From the gradient of what `join` gave for the first columns of these outputs, to theirs."""
        if self._dueling == "none":
            return gradient
        columns, advantages = gradient.shape[1], gradient.view(self.actions, -1)
        value = advantages.sum(0, keepdim=True)
        if self._dueling == "mean":
            advantages = advantages.sub(value, alpha=1 / self.actions)
        else:
            best = best_actions(outputs[:, :columns].reshape(1 + self.actions, -1)[1:])
            advantages = advantages.scatter_add(0, best, -value)
        return torch.cat([value, advantages]).view(-1, columns)

    def values(self, joined: Tensor) -> Tensor:
        """Q-values, (actions, N)."""
        return joined if self.atoms == 1 else self.support @ joined.unflatten(0, (-1, self.atoms)).softmax(1)
