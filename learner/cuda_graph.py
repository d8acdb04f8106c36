"""Runs the update on each batch of a chunk: call by call, or on a GPU as captured graphs."""

from collections.abc import Callable, Sequence
from functools import partial

import torch
from torch import Tensor

from learner.batches import CHUNK, Batch
from learner.losses import Fit
from learner.update import Rates, Update

Stepper = Callable[[Batch, Tensor], Tensor]
"""From a chunk's batches and its (batches, rates), to the fields of each `Fit`: (batches, 3, size)."""
Step = Callable[[], None]

_TRIAL_BATCHES = 2
# Sums that a GPU adds in any order differ in their last bits, and Adam makes whole steps of the smallest gradients.
_TOLERANCE = 0.25


class CaptureError(Exception):
    """The update cannot run as a graph here. It can still run eagerly."""


def step_eagerly(update: Callable[[Batch, Rates], Fit], batches: Batch, rates: Tensor) -> Tensor:
    steps = zip(zip(*batches.tensors, strict=True), zip(*rates.T, strict=True), strict=True)
    fits = [update(Batch.of(batch), Rates(*rate)) for batch, rate in steps]
    return torch.cat([field for fit in fits for field in fit]).unflatten(0, (len(fits), -1))


class Replayed:
    """Each update is one launch, of the graph that reads and writes its place in fixed buffers."""

    def __init__(self, update: Update, batches: Batch, rates: Tensor) -> None:
        self._update = update
        self._inputs = [x[:1].repeat_interleave(CHUNK, 0) for x in (*batches.tensors, rates)]
        self._outputs = rates.new_zeros(CHUNK, len(Fit._fields), batches.returns.shape[1])
        self._replays = capture([partial(self._step, place) for place in range(CHUNK)])

    def _step(self, place: int) -> None:
        *batch, rates = (x[place] for x in self._inputs)
        torch.cat(self._update(Batch.of(batch), Rates(*rates)), out=self._outputs[place])

    def __call__(self, batches: Batch, rates: Tensor) -> Tensor:
        for buffer, values in zip(self._inputs, (*batches.tensors, rates), strict=True):
            buffer[: len(rates)] = values
        for replay in self._replays[: len(rates)]:
            replay()
        return self._outputs[: len(rates)].clone()


def capture(steps: Sequence[Step]) -> list[Step]:
    """Also runs the first step once, which cuBLAS needs before a capture."""
    side, pool, replays = torch.cuda.Stream(), torch.cuda.graph_pool_handle(), []
    torch.cuda.synchronize()
    with torch.cuda.stream(side):  # a capture that fails would leave its own stream as the current one
        steps[0]()
        for step in steps:
            with torch.cuda.graph(graph := torch.cuda.CUDAGraph(), pool, side, "thread_local"):
                step()
            replays.append(graph.replay)
    return replays


def checked_graph(update: Update, batches: Batch, rates: Tensor) -> Stepper:
    """The captured update, if it does to every tensor what the eager one does. Leaves the weights as they were."""
    before = {name: tensor.clone() for name, tensor in update.state.items()}
    first = slice(_TRIAL_BATCHES)
    trial = Batch.of([tensor[first] for tensor in batches.tensors]), rates[first]

    def undo() -> None:
        for name, tensor in update.state.items():
            tensor.copy_(before[name])

    def effects(stepper: Stepper) -> dict[str, Tensor]:
        undo()
        fits = stepper(*trial)
        return {name: tensor - before[name] for name, tensor in update.state.items()} | {"errors": fits[:, 0]}

    expected = effects(partial(step_eagerly, update))
    try:
        found = effects(graph := Replayed(update, *trial))
    except RuntimeError as error:
        raise CaptureError(f"capturing it failed ({str(error).strip().splitlines()[0]})") from error
    finally:
        undo()
    for name, change in expected.items():
        if not (found[name] - change).abs().sum() <= _TOLERANCE * change.abs().sum():
            raise CaptureError(f"the captured one disagrees on {name}")
    return graph
