"""The geometry of PLE's game, and scripted courses on it. Light enough to check settings with."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from numbers import Real
from pathlib import Path
from typing import Any, NamedTuple, Self

from flappy_core.errors import InputError
from flappy_core.storage.files import reading, write_atomically

OBSERVATION_NAMES = (
    "player_y",
    "player_vel",
    "next_pipe_dist_to_player",
    "next_pipe_top_y",
    "next_pipe_bottom_y",
    "next_next_pipe_dist_to_player",
    "next_next_pipe_top_y",
    "next_next_pipe_bottom_y",
)
LARGEST_SIDE = 10_000


def top_range(height: float, pipe_gap: float) -> tuple[int, int]:
    """The least and the greatest y that the top of a gap can have."""
    return int(pipe_gap / 4), int(height * 0.79 * 0.6 - pipe_gap / 2)


def is_whole(value: Any) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool) and value % 1 == 0


class Level(NamedTuple):
    width: int = 288
    height: int = 512
    pipe_gap: int = 100

    def __str__(self) -> str:
        return f"{self.width} x {self.height} with gap {self.pipe_gap}"

    @property
    def tops(self) -> range:
        low, high = top_range(self.height, self.pipe_gap)
        return range(low, high + 1)

    @property
    def floats(self) -> tuple[float, float, float]:
        return float(self.width), float(self.height), float(self.pipe_gap)

    def checked(self) -> Self:
        """This level, if PLE can play it."""
        for name, value in self._asdict().items():
            if not is_whole(value) or not 1 <= value <= LARGEST_SIDE:
                raise InputError(f"{name} ({value!r}) must be a whole number from 1 to {LARGEST_SIDE:,}")
        if not self.tops:
            raise InputError(
                f"height ({self.height}) leaves no room for pipe_gap ({self.pipe_gap}). "
                "Raise the height or narrow the gap."
            )
        if self.width < 120:  # wider screens always have two pipes ahead, so they need not load the compiled rules
            from flappy_games.flappy.rules import always_two_pipes_ahead

            if not always_two_pipes_ahead(self):
                raise InputError(
                    f"width ({self.width}) is too narrow: PLE fails when fewer than two pipes are ahead of the bird. "
                    "Use 120 or more."
                )
        return self


@dataclass(frozen=True)
class Course:
    """The start of an episode: the velocity that it inherits, and the tops of its first gaps."""

    level: Level
    gaps: Sequence[int] = ()
    velocity: int = 0

    def __post_init__(self) -> None:
        tops = self.level.tops
        for top in self.gaps:
            if not is_whole(top) or int(top) not in tops:
                raise InputError(f"a gap's top ({top!r}) must be a whole number from {tops[0]} to {tops[-1]}")
        if not is_whole(self.velocity) or abs(self.velocity) > 2**24:
            raise InputError(f"velocity ({self.velocity!r}) must be a whole number of pixels a step")

    def as_dict(self) -> dict[str, Any]:
        fields = asdict(self)
        return fields.pop("level")._asdict() | fields | {"gaps": list(self.gaps)}

    def save(self, path: Path) -> None:
        write_atomically(path, json.dumps(self.as_dict()).encode() + b"\n")

    @classmethod
    def load(cls, path: Path | str) -> Self:
        with reading(path):
            text = Path(path).expanduser().read_text("utf-8-sig")
        try:
            fields = json.loads(text)
            level = Level(*(fields[name] for name in Level._fields)).checked()
            return cls(level, list(fields["gaps"]), fields.get("velocity", 0))
        except InputError as error:
            raise InputError(f"{path}: {error}") from None
        except (ValueError, KeyError, TypeError):
            raise InputError(f"{path} is not a course: JSON with width, height, pipe_gap, gaps and velocity") from None
