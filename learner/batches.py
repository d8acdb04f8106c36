"""Turns a round's samples into batches on the device, a chunk at a time. Columns travel in their own dtype."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from flappy_core.compression import decompress_into
from flappy_core.messages import Sample
from flappy_core.policy.features import Features, Scaling
from flappy_core.task import Task
from learner.devices import waiter
from learner.settings import LearnerSettings

_CHUNK = 16  # batches at most: enough to repay a transfer to a GPU
_CHUNK_BYTES = 4 << 20  # of inputs, so that a chunk stays in a CPU's cache
_GPU_CHUNK_BYTES = 128 << 20
_GPU_DECODERS = 4
_QUEUED_CHUNKS = 8  # that may wait on a GPU, which bounds its memory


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
                    tensor.copy_(torch.tensor(array), non_blocking=True)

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


class _Sent(NamedTuple):
    tensors: list[Tensor]
    arrival: torch.cuda.Event


class Feeder:
    """On a GPU, threads decode chunks into pinned memory and a stream of its own copies them, ahead of the updates."""

    def __init__(
        self,
        task: Task,
        settings: LearnerSettings,
        beta: float,
        device: torch.device,
        prepare: Callable[[list[Tensor]], list[Tensor]],
    ) -> None:
        self._finds_repeats = settings.consistent
        self._spec, self._beta, self._device, self._prepare = task.spec, beta, device, prepare
        self._record, self._masked = task.record, task.masked is not None
        self._copies = torch.cuda.Stream() if device.type == "cuda" else None
        batch_bytes = settings.batch_size * 2 * 4 * max(task.spec.size, task.feature_count)
        self.chunk_length = min(max((_GPU_CHUNK_BYTES if self._copies else _CHUNK_BYTES) // batch_bytes, 1), _CHUNK)
        self._ahead = _GPU_DECODERS if self._copies else 1
        self._threads = ThreadPoolExecutor(self._ahead, "decoding")
        self._waiters: deque[Callable[[], None]] = deque(maxlen=_QUEUED_CHUNKS)

    def chunks(self, samples: Sequence[Sample], first: int, last: int) -> Iterator[Batch]:
        """Batches `first` up to `last` of the round. None is prepared before the first is asked for."""
        weights = importance_weights(np.concatenate([sample.probabilities for sample in samples], axis=1), self._beta)
        weights /= weights.shape[1]
        count, compressed = self.chunk_length, samples[0].rows.dtype == object
        starts = range(first - first % count, min(last, len(weights)), count)

        def decoded(start: int) -> list[Tensor]:
            parts, shares = [sample.rows[start : start + count] for sample in samples], weights[start : start + count]
            rows = torch.empty(*shares.shape, self._record.itemsize, dtype=torch.uint8, pin_memory=bool(self._copies))
            if compressed:
                decompress_into(np.concatenate(parts, axis=1), rows.numpy())
            else:
                np.concatenate(parts, axis=1, out=rows.numpy())
            return [rows, torch.from_numpy(shares)]

        def prepared(start: int, tensors: list[Tensor]) -> Batch:
            return Batch.of([x[max(first - start, 0) : last - start] for x in self._batches(*tensors).tensors])

        def in_turn[T](make: Callable[[int], T]) -> Iterator[T]:
            return self._in_threads(make, starts) if compressed else map(make, starts)

        def on_the_cpu() -> Iterator[Batch]:
            yield from in_turn(lambda start: prepared(start, decoded(start)))

        if self._copies is None:
            return on_the_cpu()
        return map(prepared, starts, map(self._received, in_turn(lambda start: self._sent(decoded(start)))))

    def _in_threads[T](self, make: Callable[[int], T], starts: range) -> Iterator[T]:
        """They start at once, and keep a few chunks ahead."""
        coming = deque(self._threads.submit(make, start) for start in starts[: self._ahead])

        def results() -> Iterator[T]:
            for start in starts[self._ahead :]:
                coming.append(self._threads.submit(make, start))
                yield coming.popleft().result()
            while coming:
                yield coming.popleft().result()

        return results()

    def _sent(self, tensors: list[Tensor]) -> _Sent:
        assert self._copies is not None
        with torch.cuda.stream(self._copies):
            return _Sent([x.to(self._device, non_blocking=True) for x in tensors], self._copies.record_event())

    def _received(self, sent: _Sent) -> list[Tensor]:
        if len(self._waiters) == _QUEUED_CHUNKS:
            self._waiters[0]()
        self._waiters.append(waiter(self._device))
        (stream := torch.cuda.current_stream()).wait_event(sent.arrival)
        for tensor in sent.tensors:
            tensor.record_stream(stream)
        return sent.tensors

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


def _field(rows: Tensor, dtype: np.dtype, *path: str) -> Tensor:
    """A view of one field of records, which torch has only as (batches, size, bytes)."""
    offset = 0
    for name in path:
        fields: Any = dtype.fields
        dtype, offset = fields[name][0], offset + fields[name][1]
    values = rows[..., offset : offset + dtype.itemsize].view(getattr(torch, dtype.base.name))
    return values.view(*rows.shape[:2], *dtype.shape)
