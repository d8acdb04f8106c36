"""Transitions with pictures travel and are stored compressed, each on its own so that any can be drawn.

Compressed rows are (..., 1) arrays of `bytes`, in place of (..., bytes) arrays of uint8. A transition's frames are
much alike, so LZ4 stores little more than the first of them and what moved.
"""

from functools import partial

import lz4.block
import numpy as np

ROW_OVERHEAD = 64
"""Bytes that a shard spends on a compressed transition, beyond its data."""


def compress(rows: np.ndarray) -> np.ndarray:
    """Of (N, bytes)."""
    return np.array([lz4.block.compress(row, store_size=False) for row in rows], object).reshape(-1, 1)


def decompress(rows: np.ndarray, row_bytes: int) -> np.ndarray:
    """Rows that are not compressed are given back as they are."""
    if rows.dtype != object:
        return rows
    data = bytearray().join(map(partial(lz4.block.decompress, uncompressed_size=row_bytes), rows.flat))
    return np.frombuffer(data, np.uint8).reshape(*rows.shape[:-1], row_bytes)


def stored_bytes(rows: np.ndarray) -> np.ndarray:
    """Of each compressed row."""
    return np.fromiter(map(len, rows.flat), np.int64, rows.size) + ROW_OVERHEAD
