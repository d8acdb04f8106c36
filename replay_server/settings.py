"""Settings of the replay shards."""

from flappy_core.section import Section, Whole, setting


class ReplaySettings(Section):
    capacity: Whole = setting(1_000_000, "Transitions kept, over all shards.", ge=1, le=10**12)
    gigabytes: float | None = setting(
        None, "Pictures: the most that they take, compressed; the oldest go first. None follows the capacity.", gt=0
    )
    warmup: Whole = setting(20_000, "Transitions stored before learning starts.", ge=1, le=10**12)
    prioritized: bool = setting(True, "Sample by priority rather than uniformly.")
    alpha: float = setting(0.9, "Exponent of the priorities.", ge=0, le=1)
    beta: float = setting(0.2, "Exponent of the importance weights that undo their bias.", ge=0, le=1)

    def shard_capacity(self, shard: int, shards: int) -> int:
        return self.capacity // shards + (shard < self.capacity % shards)
