"""A transition as a record of typed columns, and the ways in which a step can end.

Messages and the replay hold records as rows of bytes, so that moving one is a single copy whatever it holds.
"""

import numpy as np

from flappy_core.spec import ObservationSpec

# An idle step is one that a game spent resetting, or asleep.
ONGOING, TERMINATED, TRUNCATED, IDLE = 0, 1, 2, 3


def transition_dtype(spec: ObservationSpec, mask_size: int = 0) -> np.dtype:
    """`next_observation` is n steps later, and `discount` is the factor on its value: 0 after a termination."""
    observations = [("observation", spec.dtype), ("next_observation", spec.dtype)]
    masks = [(name, "?", (mask_size,)) for name in ("mask", "next_mask") if mask_size]
    return np.dtype([*observations, ("action", "<i4"), ("return", "<f4"), ("discount", "<f4"), *masks], align=True)


def as_records(rows: np.ndarray, record: np.dtype) -> np.ndarray:
    """A view of (..., bytes) rows as (...) records."""
    return rows.view(record)[..., 0]


def as_rows(records: np.ndarray) -> np.ndarray:
    return records[..., None].view(np.uint8)
