"""Runs the update on each batch of a chunk: call by call, or on a GPU as one captured graph."""

import warnings
from collections.abc import Callable

import torch
from torch import Tensor

from learner.feeding import CHUNK
from learner.heads import Batch
from learner.update import Rates, Update

Stepper = Callable[[Batch, Tensor, Tensor | None], tuple[Tensor, Tensor]]
"""From a chunk's batches, its (batches, rates) and any noise, to its errors and Q-values, (batches, batch size)."""


def step_eagerly(update: Update, batches: Batch, rates: Tensor, noise: Tensor | None) -> tuple[Tensor, Tensor]:
    draws = [None] * len(rates) if noise is None else noise
    steps = zip(zip(*batches, strict=True), zip(*rates.T, strict=True), draws, strict=True)
    fits = [update(Batch(*batch), Rates(*rate), draw) for batch, rate, draw in steps]
    return torch.stack([fit.errors for fit in fits]), torch.stack([fit.values for fit in fits])


class Replayed:
    """The whole update as one launch. It reads fixed buffers at a cursor of its own, so the host never waits."""

    def __init__(self, update: Update, batches: Batch, rates: Tensor, noise: Tensor | None) -> None:
        self._update = update
        self._inputs = [x[:1].repeat_interleave(CHUNK, 0) for x in (*batches, rates, noise) if x is not None]
        self._outputs = rates.new_zeros(2, CHUNK, batches.returns.shape[1])
        self._cursor = torch.zeros(1, dtype=torch.int64, device=rates.device)
        self._replay = capture(self._step)

    def _step(self) -> None:
        features, taken, returns, discounts, weights, rates, *noise = (
            x.index_select(0, self._cursor)[0] for x in self._inputs
        )
        fit = self._update(Batch(features, taken, returns, discounts, weights), Rates(*rates), *noise)
        self._outputs.index_copy_(1, self._cursor, torch.stack([fit.errors, fit.values])[:, None])
        self._cursor += 1

    def __call__(self, batches: Batch, rates: Tensor, noise: Tensor | None) -> tuple[Tensor, Tensor]:
        for buffer, values in zip(self._inputs, (*batches, rates, noise), strict=False):
            assert values is not None
            buffer[: len(rates)] = values
        self._cursor.zero_()
        for _ in range(len(rates)):
            self._replay()
        errors, values = self._outputs[:, : len(rates)].clone()
        return errors, values


def capture(step: Callable[[], None]) -> Callable[[], None]:
    """Also runs `step` once, which cuBLAS needs before a capture."""
    side, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        step()
    torch.cuda.current_stream().wait_stream(side)
    with torch.cuda.graph(graph):
        step()
    return graph.replay


def checked_graph(update: Update, batches: Batch, rates: Tensor, noise: Tensor | None) -> Stepper | None:
    """The captured update, if it gives the eager one's errors on this chunk. Leaves the weights as they were."""
    before = {name: tensor.clone() for name, tensor in update.state.items()}

    def undo() -> None:
        for name, tensor in update.state.items():
            tensor.copy_(before[name])

    trial = (Batch(*(field[:2] for field in batches)), rates[:2], None if noise is None else noise[:2])
    expected, _ = step_eagerly(update, *trial)
    graph = Replayed(update, *trial)
    undo()
    errors, _ = graph(*trial)
    undo()
    if torch.allclose(errors, expected, rtol=1e-2, atol=1e-2):
        return graph
    warnings.warn("the captured CUDA graph disagrees with the eager update, so it is not used", stacklevel=1)
    return None
