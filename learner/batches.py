"""Turns a round's samples into batches on the device, a chunk at a time. Columns travel in their own dtype."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from flappy_core.compression import decompress
from flappy_core.messages import Sample
from flappy_core.policy.features import Features, Scaling
from flappy_core.task import Task

CHUNK = 16  # batches at most: enough to repay a transfer to a GPU
_CHUNK_BYTES = 4 << 20  # of inputs, so that a chunk stays in a CPU's cache


class Batch(NamedTuple):
    """In a chunk, each tensor has a first axis of batches."""

    actions: Tensor  # (1, size) int64
    returns: Tensor  # (size,)
    discounts: Tensor  # (size,)
    weights: Tensor  # (size,) importance weights over the batch size
    masks: Tensor  # (actions, 2 * size) for the observations and then the next ones; no rows if all are legal
    repeats: Tensor  # (1, size) where the next observation is the same one; no rows unless `learner.consistent`
    inputs: Sequence[Tensor]  # of the observations and then the next ones, as the objective prepared them

    @property
    def tensors(self) -> list[Tensor]:
        return [self.actions, self.returns, self.discounts, self.weights, self.masks, self.repeats, *self.inputs]

    @classmethod
    def of(cls, tensors: Sequence[Tensor]) -> Self:
        return cls(tensors[0], tensors[1], tensors[2], tensors[3], tensors[4], tensors[5], tensors[6:])


def importance_weights(probabilities: np.ndarray, beta: float) -> np.ndarray:
    """(N * P) ** -beta over the largest in its batch, the last axis. N cancels."""
    return (probabilities.min(-1, keepdims=True) / probabilities) ** np.float32(beta)


class _Scatter(NamedTuple):
    """`OneHot`, for values that are known to be in range. Comparing each with every category is ten times slower."""

    offsets: Tensor
    width: int

    def __call__(self, values: Tensor) -> Tensor:
        features = torch.zeros(len(values), self.width, values.shape[1], device=values.device)
        return features.scatter_(1, (values + self.offsets).mT.clamp(0, self.width - 1), 1.0).mT


class DeviceFeatures:
    """`flappy_core.policy.features` in torch."""

    def __init__(self, features: Features, device: torch.device) -> None:
        def send(arrays: Sequence[np.ndarray]) -> list[Tensor]:
            return [torch.tensor(array, device=device) for array in arrays]

        self._encodings = [
            Scaling(*send(each)) if isinstance(each, Scaling) else _Scatter(send([each.offsets])[0], len(each.parts))
            for each in features.encodings
        ]
        self._layers = [send(layer.arrays) for layer in features.layers]

    def load(self, features: Features) -> None:
        """New numbers for the same encodings."""
        for ours, new in zip(self._encodings, features.encodings, strict=True):
            if isinstance(ours, Scaling):
                for tensor, array in zip(ours, new, strict=True):
                    tensor.copy_(torch.tensor(array))

    def inputs(self, columns: Sequence[Tensor]) -> list[Tensor]:
        """For a module."""
        return [self(columns).mT]

    def __call__(self, columns: Sequence[Tensor]) -> Tensor:
        """From (batches, N, ...) columns to (batches, features, N)."""
        parts = [column.reshape(*column.shape[:2], -1) for column in columns]
        encoded = [encode(part.to(encode[0].dtype)) for encode, part in zip(self._encodings, parts, strict=False)]
        parts = [part.float().mT for part in encoded or parts]
        features = parts[0] if len(parts) == 1 else torch.cat(parts, dim=1)
        for matrix, low, high in self._layers:
            sums = torch.baddbmm(matrix[:, -1:], matrix[:, :-1].expand(len(features), -1, -1), features)
            features = sums.clamp_(low[:, None], high[:, None])
        return features


class Feeder:
    def __init__(
        self,
        task: Task,
        beta: float,
        device: torch.device,
        prepare: Callable[[list[Tensor]], list[Tensor]],
        finds_repeats: bool = False,
    ) -> None:
        self._finds_repeats = finds_repeats
        self._spec, self._beta, self._device, self._prepare = task.spec, beta, device, prepare
        self._record, self._masked = task.record, task.masked is not None
        self._input_bytes = 2 * 4 * max(task.spec.size, task.feature_count)
        self._copies = torch.cuda.Stream() if device.type == "cuda" else None

    def chunks(self, samples: Sequence[Sample], first: int, last: int) -> Iterator[Batch]:
        """Batches `first` up to `last` of the round."""
        weights = importance_weights(np.concatenate([sample.probabilities for sample in samples], axis=1), self._beta)
        weights /= weights.shape[1]
        fitting = _CHUNK_BYTES // (weights.shape[1] * self._input_bytes)
        count = CHUNK if self._copies else min(max(fitting, 1), CHUNK)

        def chunk_at(start: int) -> Batch:
            chunk = slice(start, start + count)
            rows = decompress(np.concatenate([sample.rows[chunk] for sample in samples], axis=1), self._record.itemsize)
            batches = self._batches(self.send(rows), self.send(weights[chunk]))
            return Batch.of([tensor[max(first - start, 0) : last - start] for tensor in batches.tensors])

        starts = range(first - first % count, min(last, len(weights)), count)
        return _one_ahead(chunk_at, starts) if samples[0].rows.dtype == object else map(chunk_at, starts)

    def send(self, array: np.ndarray) -> Tensor:
        """On a GPU the copy goes from pinned memory on a stream of its own, while the chunk before is being learned."""
        tensor = torch.from_numpy(array)
        if self._copies is None:
            return tensor
        with torch.cuda.stream(self._copies):
            tensor = tensor.pin_memory().to(self._device, non_blocking=True)
        torch.cuda.current_stream().wait_stream(self._copies)
        tensor.record_stream(torch.cuda.current_stream())
        return tensor

    def _batches(self, rows: Tensor, weights: Tensor) -> Batch:
        def column(name: str) -> Tensor:
            inner = [name] if self._spec.nested else []
            return torch.cat(
                [_field(rows, self._record, part, *inner) for part in ("observation", "next_observation")], 1
            )

        actions, returns, discounts = (_field(rows, self._record, name) for name in ("action", "return", "discount"))
        inputs = self._prepare([column(each.name) for each in self._spec.columns])
        masks = repeats = rows.new_empty(len(rows), 0, 0)
        if self._finds_repeats:
            size = self._spec.dtype.itemsize
            repeats = (rows[..., :size] ^ rows[..., size : 2 * size]).amax(-1)[:, None] == 0
        if self._masked:
            masks = torch.cat([_field(rows, self._record, name) for name in ("mask", "next_mask")], 1).mT
            if self._finds_repeats:  # a mask outside the observation may have changed
                repeats &= masks[..., rows.shape[1] :].gather(1, actions.long()[:, None])
        return Batch(
            actions.long()[:, None], returns.contiguous(), discounts.contiguous(), weights, masks, repeats, inputs
        )


def _one_ahead(make: Callable[[int], Batch], starts: range) -> Iterator[Batch]:
    """A thread decodes each chunk while the one before it is being learned."""
    with ThreadPoolExecutor(1, "decoding") as thread:
        coming = thread.submit(make, starts[0])
        for start in starts[1:]:
            current, coming = coming, thread.submit(make, start)
            yield current.result()
        yield coming.result()


def _field(rows: Tensor, dtype: np.dtype, *path: str) -> Tensor:
    """A view of one field of records, which torch has only as (batches, size, bytes)."""
    offset = 0
    for name in path:
        fields: Any = dtype.fields
        dtype, offset = fields[name][0], offset + fields[name][1]
    values = rows[..., offset : offset + dtype.itemsize].view(getattr(torch, dtype.base.name))
    return values.view(*rows.shape[:2], *dtype.shape)
