"""Random numbers for compiled games. Each game has a stream of its own, whatever its neighbours do."""

import numpy as np

from flappy_core.kernels import kernel


def new_streams(games: int, seed: np.random.SeedSequence) -> np.ndarray:
    return seed.generate_state(games, np.uint64)


@kernel(inline="always")
def uniform(streams: np.ndarray, game: int) -> float:
    """The next number in [0, 1) of one game's SplitMix64 stream."""
    streams[game] += np.uint64(0x9E3779B97F4A7C15)
    z = streams[game]
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return ((z ^ (z >> np.uint64(31))) >> np.uint64(11)) * 2.0**-53
