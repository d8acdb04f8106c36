"""Turns the steps of many games into n-step transitions and their first priorities."""

from typing import Any

import numpy as np

from flappy_core.kernels import kernel
from flappy_core.messages import Transitions
from flappy_core.spec import ObservationSpec
from flappy_core.transitions import IDLE, ONGOING, TERMINATED, as_rows, transition_dtype


class NStepBuffer:
    """Recent steps, as (step, game) arrays. The last n - 1 wait here for the steps that complete them."""

    def __init__(
        self,
        steps: int,
        games: int,
        spec: ObservationSpec,
        n: int,
        discount: float,
        mask_size: int = 0,
        cut_loops: bool = False,
    ) -> None:
        """With `cut_loops` a return ends where an observation comes back, since going round teaches nothing."""
        self._cut_loops = cut_loops
        self._n, self._discount, self.record = n, discount, transition_dtype(spec, mask_size)
        self.length, self.filled = steps + n - 1, 0
        shape = (self.length, games)
        self.observations, self.next_observations = np.zeros(shape, spec.dtype), np.zeros(shape, spec.dtype)
        self.actions = np.zeros(shape, np.int64)
        self.rewards = np.zeros(shape, np.float32)
        self.endings = np.zeros(shape, np.int32)
        self.values = np.zeros(shape, np.float32)  # Q of the action taken
        self.next_values = np.zeros(shape, np.float32)  # best Q of the next observation
        self.masks, self.next_masks = (np.zeros((*shape, mask_size), np.bool_) for _ in range(2))
        self.cuts = np.zeros(shape, np.bool_)  # steps that no earlier step's return runs into

    def _arrays(self) -> dict[str, np.ndarray]:
        """By the names that checkpoints store them under, with observations as bytes."""
        return {
            "observations": self.observations.reshape(*self.actions.shape, -1).view(np.uint8),
            "next_observations": self.next_observations.reshape(*self.actions.shape, -1).view(np.uint8),
            "actions": self.actions,
            "rewards": self.rewards,
            "endings": self.endings,
            "values": self.values,
            "next_values": self.next_values,
            "masks": self.masks,
            "next_masks": self.next_masks,
            "cuts": self.cuts,
        }

    def flush(self) -> Transitions:
        """One transition for each step that has n - 1 steps after it."""
        ready, arrays = max(self.filled - (self._n - 1), 0), self._arrays()
        records = np.zeros(np.count_nonzero(self.endings[:ready] != IDLE), self.record)
        rows, priorities = as_rows(records), np.empty(len(records), np.float32)
        tails = records.view(np.float32).reshape(len(records), self.record.itemsize // 4)
        tail = self.record.fields["action"][1] // 4  # type: ignore[index]
        seen_at = np.full(self.actions.shape, -1)
        if self._cut_loops:
            _find_loops(self.filled, self._n, arrays["observations"], arrays["next_observations"], seen_at)
        _assemble(ready, self._n, self._discount, rows, tails, tail, priorities, seen_at, **arrays)
        for array in arrays.values():
            array[: self.filled - ready] = array[ready : self.filled]
        self.filled -= ready
        return Transitions(rows, priorities)

    def get_state(self) -> dict[str, Any]:
        return {name: array[: self.filled] for name, array in self._arrays().items()}

    def set_state(self, state: dict[str, Any]) -> None:
        self.filled = len(state["actions"])
        for name, array in self._arrays().items():
            array[: self.filled] = state.get(name, 0)


@kernel
def _find_loops(
    steps: int, n: int, observations: np.ndarray, next_observations: np.ndarray, seen_at: np.ndarray
) -> None:
    """For each step, the latest of the last n that started from the observation that it leads to."""
    _, games, size = observations.shape
    for step in range(steps):
        for game in range(games):
            for earlier in range(step, max(step - n, -1), -1):
                same = 0
                while same < size and observations[earlier, game, same] == next_observations[step, game, same]:
                    same += 1
                if same == size:
                    seen_at[step, game] = earlier
                    break


@kernel
def _assemble(
    ready: int,
    n: int,
    discount: float,
    rows: np.ndarray,
    floats: np.ndarray,
    tail: int,
    priorities: np.ndarray,
    seen_at: np.ndarray,
    observations: np.ndarray,
    next_observations: np.ndarray,
    actions: np.ndarray,
    rewards: np.ndarray,
    endings: np.ndarray,
    values: np.ndarray,
    next_values: np.ndarray,
    masks: np.ndarray,
    next_masks: np.ndarray,
    cuts: np.ndarray,
) -> None:
    """`floats` is `rows` as float32, in which the action, the return and the discount start at column `tail`."""
    _, games, size = observations.shape
    integers, count = floats.view(np.int32), 0
    for first in range(ready):
        for game in range(games):
            if endings[first, game] == IDLE:
                continue
            total, scale, last = 0.0, 1.0, first
            for last in range(first, first + n):
                total += scale * rewards[last, game]
                scale *= discount
                if endings[last, game] != ONGOING or seen_at[last, game] >= first:
                    break
                if last + 1 < first + n and cuts[last + 1, game]:
                    break
            if endings[last, game] == TERMINATED:  # a truncated game could have gone on, so it bootstraps
                scale = 0.0
            for place in range(np.uint64(size)):
                rows[count, place] = observations[first, game, place]
            for place in range(np.uint64(size)):
                rows[count, np.uint64(size) + place] = next_observations[last, game, place]
            integers[count, tail], floats[count, tail + 1], floats[count, tail + 2] = actions[first, game], total, scale
            for action in range(masks.shape[2]):
                rows[count, 4 * (tail + 3) + action] = masks[first, game, action]
                rows[count, 4 * (tail + 3) + masks.shape[2] + action] = next_masks[last, game, action]
            priorities[count] = abs(total + scale * next_values[last, game] - values[first, game])
            count += 1
