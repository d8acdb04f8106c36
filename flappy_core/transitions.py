"""A transition as a record of typed columns, and the ways in which a step can end.

Messages and the replay hold records as rows of bytes, so that moving one is a single copy whatever it holds.
"""

import numpy as np

from flappy_core.spec import ObservationSpec

# An idle step is one that an environment spent resetting.
ONGOING, TERMINATED, TRUNCATED, IDLE = 0, 1, 2, 3


def transition_dtype(spec: ObservationSpec) -> np.dtype:
    """`next_observation` is n steps later, and `discount` is the factor on its value: 0 after a termination."""
    observations = [("observation", spec.dtype), ("next_observation", spec.dtype)]
    return np.dtype([*observations, ("action", "<i4"), ("return", "<f4"), ("discount", "<f4")], align=True)


def as_records(rows: np.ndarray, spec: ObservationSpec) -> np.ndarray:
    """A view of (..., bytes) rows as (...) records."""
    return rows.view(transition_dtype(spec))[..., 0]


def as_rows(records: np.ndarray) -> np.ndarray:
    return records[..., None].view(np.uint8)
