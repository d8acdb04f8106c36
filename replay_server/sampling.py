"""Makes the shards act as one buffer."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from flappy_core.codec import pack, unpack


def split_batch(masses: Sequence[float], batch_size: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Each shard's rows of a batch, and its share of the priority mass. On average the rows are exactly that share."""
    shares = np.asarray(masses) / np.sum(masses)
    edges = np.cumsum(masses)
    edges = np.minimum(np.floor(edges / edges[-1] * batch_size + rng.random()), batch_size)
    return np.diff(edges, prepend=0).astype(np.int64), shares


def deal(part: bytes, shards: int) -> list[bytes]:
    """Share out what one shard exported, for a run that resumes with another layout."""
    fields = unpack(part)
    return [pack({name: fields[name][shard::shards] for name in ("rows", "masses")}) for shard in range(shards)]


def up_to_date(part: bytes, state: dict[str, Any]) -> bytes:
    """A part may be older than its shard's state, which has the priorities and says what has since been dropped."""
    if "masses" not in state:
        return part
    fields = unpack(part)
    start = fields["first"] - state["oldest"]
    rows = fields["rows"][max(-start, 0) :]
    return pack({"rows": rows, "masses": state["masses"][max(start, 0) :][: len(rows)]})
