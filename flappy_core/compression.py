"""Transitions with pictures travel and are stored compressed, each on its own so that any can be drawn.

Compressed rows are (..., 1) arrays of `bytes`, in place of (..., bytes) arrays of uint8. A transition's frames are
much alike, so LZ4 stores little more than the first of them and what moved.
"""

import numpy as np
from cramjam import lz4

ROW_OVERHEAD = 64
"""Bytes that a shard spends on a compressed transition, beyond its data."""


def compress(rows: np.ndarray) -> np.ndarray:
    """Of (N, bytes)."""
    return np.array([bytes(lz4.compress_block(row, store_size=False)) for row in rows], object).reshape(-1, 1)


def decompress(rows: np.ndarray, row_bytes: int) -> np.ndarray:
    """Rows that are not compressed are given back as they are."""
    if rows.dtype != object:
        return rows
    decompress_into(rows, out := np.empty((*rows.shape[:-1], row_bytes), np.uint8))
    return out


def decompress_into(rows: np.ndarray, out: np.ndarray) -> None:
    """`out` is contiguous."""
    size = out.shape[-1]
    for row, place in zip(rows.flat, out.reshape(-1, size), strict=True):
        if lz4.decompress_block_into(row, place.data, size) != size:
            raise ValueError(f"a compressed transition does not hold {size} bytes")


def stored_bytes(rows: np.ndarray) -> np.ndarray:
    """Of each compressed row."""
    return np.fromiter(map(len, rows.flat), np.int64, rows.size) + ROW_OVERHEAD
