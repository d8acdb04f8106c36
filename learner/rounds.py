"""A round whose updates a GPU may still be making, and its results on their way to the host."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from torch import Tensor

from flappy_core.errors import DivergedError
from flappy_core.messages import Priorities, Sample


@dataclass(frozen=True, eq=False)
class BegunRound:
    messages: Sequence[bytes]
    samples: Sequence[Sample]
    earlier_errors: np.ndarray
    """Of the batches that were learned before a budget cut the round short."""
    version: int
    errors: Tensor
    metrics: dict[str, Tensor]
    weights_sum: Tensor
    weights: Callable[[], bytes]
    arrival: Callable[[], None]

    def wait(self) -> None:
        """Call before reading any tensor, and before giving out anything that follows from this round."""
        self.arrival()
        if not np.isfinite([float(x) for x in (self.metrics["loss"], self.weights_sum, self.errors.max())]).all():
            raise DivergedError(
                f"the loss is no longer finite at update {self.version:,}. Lower learner.learning_rate."
            )

    @property
    def all_errors(self) -> np.ndarray:
        return np.concatenate([self.earlier_errors, self.errors.numpy()])

    @property
    def is_complete(self) -> bool:
        return len(self.earlier_errors) + len(self.errors) == len(self.samples[0].keys)

    def priorities(self) -> list[bytes]:
        """For each sample's shard, and empty until the round is complete."""
        if not self.is_complete:
            return [b""] * len(self.samples)
        ends = np.cumsum([sample.keys.shape[1] for sample in self.samples[:-1]], dtype=int)
        parts = zip(self.samples, np.split(self.all_errors, ends, axis=1), strict=True)
        return [Priorities(sample.incarnation, sample.keys.ravel(), part.ravel()).pack() for sample, part in parts]
