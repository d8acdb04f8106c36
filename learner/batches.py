"""Turns a round's samples into batches on the device, a chunk at a time."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from flappy_core.messages import ACTION, DISCOUNT, RETURN, Sample
from flappy_core.task import Task
from learner.losses import Batch

CHUNK = 16  # batches: few enough to stay in a CPU's cache, and enough to repay a transfer to a GPU


def importance_weights(probabilities: np.ndarray, beta: float) -> np.ndarray:
    """(N * P) ** -beta over the largest in its batch, the last axis. N cancels."""
    return (probabilities.min(-1, keepdims=True) / probabilities) ** np.float32(beta)


class Feeder:
    def __init__(self, task: Task, beta: float, device: torch.device) -> None:
        self._inputs, self._beta, self._device = task.observation_size, beta, device
        self._fixed = [[torch.tensor(array, device=device) for array in layer.arrays] for layer in task.fixed]
        self._actions = torch.arange(task.actions, device=device)[:, None]
        self._copies = torch.cuda.Stream() if device.type == "cuda" else None

    def chunks(self, samples: Sequence[Sample], first: int, last: int) -> Iterator[Batch]:
        """Batches `first` up to `last` of the round. Each field gains a first axis."""
        weights = importance_weights(np.concatenate([sample.probabilities for sample in samples], axis=1), self._beta)
        weights /= weights.shape[1]
        for start in range(first - first % CHUNK, min(last, len(weights)), CHUNK):
            chunk = slice(start, start + CHUNK)
            rows = np.concatenate([sample.rows[chunk] for sample in samples], axis=1)
            batches = self._batches(self.send(rows), self.send(weights[chunk]))
            yield Batch(*(field[max(first - start, 0) : last - start] for field in batches))

    def send(self, array: np.ndarray) -> Tensor:
        """On a GPU the copy goes from pinned memory on a stream of its own, while the chunk before is still being
        learned.
        """
        tensor = torch.from_numpy(array)
        if self._copies is None:
            return tensor
        with torch.cuda.stream(self._copies):
            tensor = tensor.pin_memory().to(self._device, non_blocking=True)
        torch.cuda.current_stream().wait_stream(self._copies)
        tensor.record_stream(torch.cuda.current_stream())
        return tensor

    def _batches(self, rows: Tensor, weights: Tensor) -> Batch:
        columns = rows.transpose(1, 2)
        features = torch.cat([columns[:, : self._inputs], columns[:, self._inputs : 2 * self._inputs]], dim=2)
        for matrix, low, high in self._fixed:
            features = matrix[:, :-1].expand(len(rows), -1, -1).bmm(features).add_(matrix[:, -1:])
            features.clamp_(low[:, None], high[:, None])
        features = torch.nn.functional.pad(features, (0, 0, 0, 1), value=1)
        taken = (columns[:, ACTION, None].contiguous() == self._actions).float()
        return Batch(features, taken, columns[:, RETURN].contiguous(), columns[:, DISCOUNT].contiguous(), weights)
