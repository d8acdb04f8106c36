"""Runs the update on each batch of a chunk: call by call, or on a GPU as captured graphs."""

import warnings
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from flappy_core.user_code import note_place
from learner.batches import Batch
from learner.devices import reseed
from learner.host_state import HostState
from learner.losses import Fit
from learner.update import Rates, Update

Stepper = Callable[[Batch, Tensor, Sequence[int]], Tensor]
"""From a chunk's batches, its (batches, rates) and any seeds, to the fields of each `Fit`: (batches, 3, size)."""
Step = Callable[[], None]

_TRIAL_BATCHES = 2
# Sums that a GPU adds in any order differ in their last bits, and Adam makes whole steps of the smallest gradients.
_TOLERANCE = 0.25


class CaptureError(Exception):
    """The update cannot run as a graph here. It can still run eagerly."""


def step_eagerly(update: Update, batches: Batch, rates: Tensor, seeds: Sequence[int]) -> Tensor:
    fields: list[Tensor] = []
    steps = zip(zip(*batches.tensors, strict=True), zip(*rates.T, strict=True), strict=True)
    for place, (batch, rate) in enumerate(steps):
        if seeds:
            reseed(seeds[place], rates.device)
        fields += update(Batch.of(batch), Rates(*rate))
    return torch.cat(fields).unflatten(0, (len(rates), -1))


class Replayed:
    """Each update is one launch, of the graph that reads and writes its place in fixed buffers."""

    def __init__(self, update: Update, places: int, batches: Batch, rates: Tensor) -> None:
        self._update = update
        self._inputs = [x[:1].repeat_interleave(places, 0) for x in (*batches.tensors, rates)]
        self._outputs = rates.new_zeros(places, len(Fit._fields), batches.returns.shape[1])
        self._replays = capture([partial(self._step, place) for place in range(places)])

    def _step(self, place: int) -> None:
        *batch, rates = (x[place] for x in self._inputs)
        torch.cat(self._update(Batch.of(batch), Rates(*rates)), out=self._outputs[place])

    def __call__(self, batches: Batch, rates: Tensor, seeds: Sequence[int]) -> Tensor:
        for buffer, values in zip(self._inputs, (*batches.tensors, rates), strict=True):
            if values.numel():
                buffer[: len(rates)] = values
        for place, replay in enumerate(self._replays[: len(rates)]):
            if seeds:
                reseed(seeds[place], rates.device)
            replay()
        return self._outputs[: len(rates)].clone()


def capture(steps: Sequence[Step]) -> list[Step]:
    """Also runs the first step once, which cuBLAS needs before a capture."""
    side, pool = torch.cuda.Stream(), torch.cuda.graph_pool_handle()

    def captured(step: Step, pool: Any) -> Step:
        graph = torch.cuda.CUDAGraph()
        graph.capture_begin(pool, "thread_local")
        try:
            step()
        finally:
            graph.capture_end()
        return graph.replay

    torch.cuda.synchronize()
    with torch.cuda.stream(side), warnings.catch_warnings(action="ignore"):
        mode = torch.cuda.get_sync_debug_mode()
        torch.cuda.set_sync_debug_mode("error")  # the usual cause of a failure, which a capture would not name
        try:
            steps[0]()
        finally:
            torch.cuda.set_sync_debug_mode(mode)
            torch.cuda.synchronize()
        try:
            return [captured(step, pool) for step in steps]
        except RuntimeError:
            captured(lambda: None, None)  # torch's generator draws nothing more until a capture has ended well
            raise


def checked_graph(
    update: Update, users_code: Sequence[object], places: int, batches: Batch, rates: Tensor, seeds: Sequence[int]
) -> Stepper:
    """The captured update, if it does to every tensor what the eager one does. Leaves the tensors as they were."""
    tensors, first = update.written, slice(_TRIAL_BATCHES)
    before = {name: tensor.clone() for name, tensor in tensors.items()}
    batches, rates = Batch.of([tensor[first] for tensor in batches.tensors]), rates[first]

    def effects(stepper: Stepper) -> dict[str, Tensor]:
        fits = stepper(batches, rates, seeds)
        changes = {
            name: (t.double() - before[name].double()).where(t != before[name], 0) for name, t in tensors.items()
        }
        undo()
        return changes | {"errors": fits[:, 0]}

    def undo() -> None:
        for name, tensor in tensors.items():
            tensor.copy_(before[name])

    expected = effects(partial(step_eagerly, update))
    try:
        if users_code:
            _refuse_host_state(users_code, rates.device, lambda: step_eagerly(update, batches, rates, ()))
        graph = Replayed(update, places, batches, rates)
        undo()
        found = effects(graph)
    except RuntimeError as error:
        raise CaptureError(f"capturing it failed: {str(error).strip().splitlines()[0]}{note_place(error)}") from error
    finally:
        undo()
    for name, change in expected.items():
        if not (found[name] - change).abs().sum() <= _TOLERANCE * change.abs().sum():
            raise CaptureError(f"the captured one disagrees on {name}")
    return graph


def _refuse_host_state(users_code: Sequence[object], device: torch.device, step: Callable[[], object]) -> None:
    """A graph runs no Python, so a schedule that counts its calls would stand still, perhaps long after the trial."""
    before = HostState(users_code, device)
    step()
    if before.data is None:
        raise CaptureError("your code holds something that cannot be pickled, and so cannot be watched for changes")
    if HostState(users_code, device).data != before.data:
        raise CaptureError("your code changes a Python value or draws on the CPU, and a graph would not repeat that")
