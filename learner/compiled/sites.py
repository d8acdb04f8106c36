"""The compiled loops of `learner.sparse`. They need no torch.

A site is one position of one picture's map, and has a row of channels. Picture 0 is the background, which has a site at
every position, so its rows come first. Its rows hold values, and all others hold the change from those.
"""

from typing import Any

import numpy as np
from numba import float32, int32, int64, njit, types, uint8, void

from flappy_core.kernels import kernel
from flappy_core.policy.features import LARGEST_SCALED
from flappy_core.simd import UNITS, add, add_products, clip, load, spread, store, subtract, tile, where_between
from learner.cnn import WIDTH

_VOTERS = 31
_BLOCK = 64  # pairs whose rows stay in the first-level cache
_BYTES, _PICTURES, _INDEX, _ROWS = uint8[::1], uint8[:, ::1], int32[::1], float32[:, ::1]
_TAPS = float32[:, :, ::1]  # (taps, channels, units)


@kernel(signature=_BYTES(_PICTURES), nogil=True)
def background_of(pictures: np.ndarray) -> np.ndarray:
    """Each value that most of the first pictures share, where there is one (Boyer and Moore's vote)."""
    background, leads = pictures[0].copy(), np.zeros(pictures.shape[1], np.uint8)
    for picture in pictures[:_VOTERS]:
        for at in range(len(picture)):
            value, leader, lead = picture[at], background[at], leads[at]
            agrees = (lead == 0) | (leader == value)
            background[at], leads[at] = value if agrees else leader, np.uint8(lead + 2 * agrees - 1)
    return background


@njit
def _number(marks: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """From (pictures, positions) of 0 or 1 to each site's picture and position. A site's mark becomes its row."""
    owners, positions, row = np.empty(marks.size + 1, np.int32), np.empty(marks.size + 1, np.int32), 0
    for owner in range(len(marks)):
        for position in range(marks.shape[1]):
            owners[row], positions[row], marked = owner, position, marks[owner, position]
            marks[owner, position] = row
            row += marked
    return owners[:row], positions[:row]


@kernel(signature=types.UniTuple(_INDEX, 2)(_PICTURES, _BYTES, _INDEX), nogil=True)
def find_sites(pictures: np.ndarray, background: np.ndarray, patches: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Where patches differ from the background. `patches` has the position of each value of one plane."""
    size, marks = len(patches), np.zeros((len(pictures) + 1, patches.max() + 1), np.int32)
    differs = np.zeros(size + -size % 8, np.uint8)
    words, marks[0] = differs.view(np.uint64), 1
    for owner in range(len(pictures)):
        words[:] = 0
        for first in range(0, len(background), size):
            plane, usual = pictures[owner, first : first + size], background[first : first + size]
            for at in range(size):
                differs[at] |= plane[at] ^ usual[at]
        marked = marks[owner + 1]
        for word in range(len(words)):
            if words[word]:
                for at in range(8 * word, min(8 * word + 8, size)):
                    marked[np.uint32(patches[np.uint32(at)])] |= differs[np.uint32(at)] != 0
    return _number(marks)


@kernel(signature=_ROWS(_PICTURES, _BYTES, _INDEX, _INDEX, int32[:, ::1], _ROWS, _ROWS), nogil=True)
def scaled_patches(
    pictures: np.ndarray,
    background: np.ndarray,
    owners: np.ndarray,
    positions: np.ndarray,
    places: np.ndarray,
    shift: np.ndarray,
    scale: np.ndarray,
) -> np.ndarray:
    """The first rows. `places` says where in a picture each position's channels are."""
    rows, most = np.empty((len(owners), places.shape[1]), np.float32), np.float32(LARGEST_SCALED)
    patch = np.empty(places.shape[1], np.uint8)
    for row in range(len(rows)):
        picture, at = pictures[owners[row] - 1] if owners[row] else background, np.uint32(positions[row])
        for channel in range(len(patch)):
            patch[channel] = picture[np.uint32(places[at, channel])]
        for channel in range(len(patch)):
            scaled = (np.float32(patch[channel]) + shift[at, channel]) * scale[at, channel]
            rows[row, channel] = min(max(scaled, -most), most)
        if owners[row]:
            for channel in range(len(patch)):
                rows[row, channel] -= rows[at, channel]
    return rows


@kernel(signature=types.UniTuple(_INDEX, 5)(_INDEX, _INDEX, int32[:, :, ::1], int64), nogil=True)
def link(owners: np.ndarray, positions: np.ndarray, reach: np.ndarray, pictures: int) -> Any:
    """The sites of a layer's output, and the pairs of rows that each tap of its kernel joins: see `sparse.Rules`.

    `reach` has, for each position, pairs of a tap and the output position that it leads to, filled up with -1.
    """
    marks = np.zeros((pictures + 1, reach[:, :, 1].max() + 1), np.int32)
    marks[: len(marks) if marks.shape[1] == 1 else 1] = 1
    counts = np.zeros(reach[:, :, 0].max() + 2, np.int32)
    for row in range(len(owners)):
        owner, at = np.uint32(owners[row]), np.uint32(positions[row])
        for step in range(reach.shape[1]):
            if reach[at, step, 0] >= 0:
                marks[owner, np.uint32(reach[at, step, 1])] = 1
                counts[np.uint32(reach[at, step, 0] + 1)] += 1
    sites = _number(marks)
    starts = counts.cumsum().astype(np.int32)
    sources, targets, ends = np.empty(starts[-1], np.int32), np.empty(starts[-1], np.int32), starts.copy()
    for row in range(len(owners)):
        owner, at = np.uint32(owners[row]), np.uint32(positions[row])
        for step in range(reach.shape[1]):
            if reach[at, step, 0] >= 0:
                tap = np.uint32(reach[at, step, 0])
                pair = np.uint32(ends[tap])
                sources[pair], targets[pair] = row, marks[owner, np.uint32(reach[at, step, 1])]
                ends[tap] += 1
    return sites[0], sites[1], starts, sources, targets


@njit(inline="always")
def _places(rows: np.ndarray, first: int, last: int, stride: int) -> tuple[int, int, int, int]:
    """Of UNITS rows. A tile that overhangs the last computes it again."""
    return (
        rows[np.uint64(first)] * stride,
        rows[np.uint64(min(first + 1, last))] * stride,
        rows[np.uint64(min(first + 2, last))] * stride,
        rows[np.uint64(min(first + 3, last))] * stride,
    )


@njit(inline="always")
def _loaded(array: np.ndarray, places: Any, column: int) -> Any:
    return (
        load(array, places[0] + column, WIDTH),
        load(array, places[1] + column, WIDTH),
        load(array, places[2] + column, WIDTH),
        load(array, places[3] + column, WIDTH),
    )


@kernel(signature=void(_INDEX, _INDEX, _INDEX, _ROWS, _TAPS, _ROWS), nogil=True)
def multiply(
    starts: np.ndarray, sources: np.ndarray, targets: np.ndarray, rows: np.ndarray, taps: np.ndarray, out: np.ndarray
) -> None:
    """out[target] += rows[source] @ tap, for each pair"""
    _, inputs, units = taps.shape
    for tap in range(len(starts) - 1):
        last, first = starts[tap + 1] - 1, tap * inputs * units
        for pair in range(starts[tap], last + 1, UNITS):
            read, written = _places(sources, pair, last, inputs), _places(targets, pair, last, units)
            for unit in range(0, units, WIDTH):
                sums = tile(_loaded(out, written, unit), rows, read, 1, taps, first + unit, units, inputs, WIDTH)
                for place in range(UNITS):
                    store(out, written[place] + unit, sums[place])


@kernel(signature=void(_INDEX, _INDEX, _INDEX, _ROWS, _ROWS, _TAPS), nogil=True)
def correlate(
    starts: np.ndarray,
    sources: np.ndarray,
    targets: np.ndarray,
    rows: np.ndarray,
    gradient: np.ndarray,
    out: np.ndarray,
) -> None:
    """out[tap] += rows[source].T @ gradient[target], over the tap's pairs"""
    _, inputs, units = out.shape
    channels = np.arange(inputs)
    for tap in range(len(starts) - 1):
        for block in range(starts[tap], starts[tap + 1], _BLOCK):
            for unit in range(0, units, WIDTH):
                for channel in range(0, inputs, UNITS):
                    read, column = _places(channels, channel, inputs - 1, 1), tap * inputs * units + unit
                    written = _places(channels, channel, inputs - 1, units)
                    sums = _loaded(out, written, column)
                    for pair in range(block, min(block + _BLOCK, starts[tap + 1])):
                        x = load(gradient, targets[np.uint64(pair)] * units + unit, WIDTH)
                        sums = add_products(sums, rows, read, sources[np.uint64(pair)] * inputs, x, WIDTH)
                    for place in range(UNITS):
                        store(out, written[place] + column, sums[place])


@kernel(signature=_TAPS(_TAPS), nogil=True)
def transposed(taps: np.ndarray) -> np.ndarray:
    """Each tap. torch takes several times as long."""
    out = np.empty((len(taps), taps.shape[2], taps.shape[1]), np.float32)
    for tap in range(len(taps)):
        for unit in range(taps.shape[2]):
            for channel in range(taps.shape[1]):
                out[tap, unit, channel] = taps[tap, channel, unit]
    return out


@kernel(signature=void(_INDEX, _ROWS, float32[::1], float32, float32, _ROWS), nogil=True)
def activate(
    positions: np.ndarray, sums: np.ndarray, bias: np.ndarray, low: float, high: float, out: np.ndarray
) -> None:
    """From changes of the sums to changes of the activations. `sums` is left with whole sums."""
    zero, lows, highs = spread(0.0, WIDTH), spread(low, WIDTH), spread(high, WIDTH)
    for row in range(len(sums)):
        is_background = positions[row] == row
        for unit in range(0, len(bias), WIDTH):
            at, usual = row * len(bias) + unit, positions[row] * len(bias) + unit
            whole = add(load(sums, at, WIDTH), load(bias, unit, WIDTH) if is_background else load(sums, usual, WIDTH))
            store(sums, at, whole)
            store(out, at, subtract(clip(whole, lows, highs), zero if is_background else load(out, usual, WIDTH)))


@kernel(signature=void(_INDEX, _ROWS, float32, float32, _ROWS), nogil=True)
def pass_back(positions: np.ndarray, sums: np.ndarray, low: float, high: float, gradient: np.ndarray) -> None:
    """In place, from the gradient of what `activate` gave to that of what it took."""
    zero, lows, highs, units = spread(0.0, WIDTH), spread(low, WIDTH), spread(high, WIDTH), sums.shape[1]
    gathered = np.zeros((positions.max() + 1, units), np.float32)
    for row in range(len(sums) - 1, -1, -1):
        for unit in range(0, units, WIDTH):
            at, usual = row * units + unit, positions[row] * units + unit
            own, others = load(gradient, at, WIDTH), load(gathered, usual, WIDTH)
            passed = where_between(load(sums, at, WIDTH), lows, highs, own, zero)
            if at == usual:
                store(gradient, at, add(passed, others))
            else:
                store(gradient, at, passed)
                lost = where_between(load(sums, usual, WIDTH), lows, highs, own, zero)
                store(gathered, usual, add(others, subtract(passed, lost)))
