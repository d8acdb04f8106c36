"""Which game is played. A policy file keeps these settings, so that it can be evaluated on the same game."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from flappy_core.errors import InputError
from flappy_core.section import Listed, Section, Whole, setting
from flappy_games.flappy.level import LARGEST_SIDE, Level

Span = Annotated[tuple[Annotated[Whole, Field(ge=1, le=LARGEST_SIDE)], ...], Listed, Field(min_length=2, max_length=2)]

BARS_AHEAD = 12  # steps from a bar's entry to its last dangerous one

Kind = Literal["flappy", "bars", "gymnasium"]


def kind_of(env: object) -> Kind:
    return "flappy" if env == "flappy" else "bars" if env == "bars" else "gymnasium"


class GameSettings(Section):
    env: str = setting("flappy", "flappy, bars, or a Gymnasium id such as CartPole-v1.", min_length=1)
    engine: Literal["fast", "ple"] = setting("fast", "Flappy: the project's engine, or real PLE in each actor.")
    width: Whole = setting(288, "Flappy: the screen's width.", ge=1, le=LARGEST_SIDE)
    height: Whole = setting(512, "Flappy: the screen's height.", ge=1, le=LARGEST_SIDE)
    pipe_gap: Whole = setting(100, "Flappy: the gap between the pipes.", ge=1, le=LARGEST_SIDE)
    view: Literal["one-pipe", "two-pipes", "raw"] = setting(
        "one-pipe", "Flappy: features of the next pipe or the next two, or PLE's eight values unscaled."
    )
    widths: Span | None = setting(None, "Flappy: draw each episode's width from LOW,HIGH.")
    heights: Span | None = setting(None, "Flappy: draw each episode's height from LOW,HIGH.")
    pipe_gaps: Span | None = setting(None, "Flappy: draw each episode's gap from LOW,HIGH.")
    level_step: Whole = setting(10, "Flappy: drawn sizes go up from LOW in steps of this.", ge=1, le=LARGEST_SIDE)
    bar_probability: float = setting(0.3, "Bars: the chance of drawing a new bar in a step.", gt=0, le=1)
    max_height: float = setting(0.6, "Bars: the tallest bar.", gt=0, le=1)
    field_of_view: Whole = setting(4, "Bars: the bars that the observation shows.", ge=1, le=16)
    bars_view: Literal["nearest", "grid", "corridor"] = setting(
        "nearest", "Bars: the nearest bars, scaled or as the study's grid; or the free heights in each coming step."
    )
    env_kwargs: dict[str, Any] = setting({}, "Gymnasium: arguments of the environment, as in '{gravity: -5}'.")
    frame_stack: Whole = setting(1, "Observations that the policy sees at once.", ge=1, le=64)
    curriculum_steps: Whole = setting(
        0, "Steps over which gaps narrow, or bars speed up, to the real game's; 0 for none.", ge=0, le=10**15
    )
    curriculum_ease: float = setting(1.5, "How many times wider the gaps, or slower the bars, start.", ge=1, le=4)

    @property
    def kind(self) -> Kind:
        return kind_of(self.env)

    @property
    def level(self) -> Level:
        return Level(self.width, self.height, self.pipe_gap)

    @property
    def spans(self) -> tuple[tuple[int, ...], ...]:
        """The least and the greatest width, height and gap of an episode."""
        given = (self.widths, self.heights, self.pipe_gaps)
        return tuple(span or (size, size) for span, size in zip(given, self.level, strict=True))

    @property
    def random_levels(self) -> bool:
        return bool(self.widths or self.heights or self.pipe_gaps)

    @property
    def bars_observation_size(self) -> int:
        return 4 + (2 * BARS_AHEAD if self.bars_view == "corridor" else 4 * self.field_of_view)

    def game(self) -> "GameSettings":
        """Only the game's own settings, where a subclass has more."""
        return GameSettings.model_construct(**{name: getattr(self, name) for name in GameSettings.model_fields})

    @model_validator(mode="after")
    def _check_game(self) -> Self:
        for kind, names in _ONLY_FOR.items():
            for name in names:
                if kind != self.kind and getattr(self, name) != GameSettings.model_fields[name].default:
                    raise InputError(f"{name} is a setting of {kind} games, and env is {self.env}")
        if self.kind == "gymnasium" and self.curriculum_steps:
            raise InputError("curriculum_steps needs env flappy or bars")
        if self.kind == "flappy":
            self._check_levels()
        return self

    def _check_levels(self) -> None:
        self.level.checked()
        if not (self.random_levels or self.curriculum_steps):
            return
        if self.engine == "ple":
            raise InputError("real PLE plays one level, so random levels and a curriculum need --engine fast")
        for name, (low, high) in zip(("widths", "heights", "pipe_gaps"), self.spans, strict=True):
            if low > high:
                raise InputError(f"{name} ({low},{high}) must go from low to high")
        widths, heights, gaps = self.spans
        widest = int(gaps[1] * (self.curriculum_ease if self.curriculum_steps else 1))
        for width in [*range(widths[0], min(widths[1], 120), self.level_step), widths[1]]:
            Level(width, heights[0], widest).checked()


_ONLY_FOR = {
    "flappy": ("engine", "width", "height", "pipe_gap", "view", "widths", "heights", "pipe_gaps", "level_step"),
    "bars": ("bar_probability", "max_height", "field_of_view", "bars_view"),
    "gymnasium": ("env_kwargs",),
}
