"""Which game is played. A policy file keeps these settings, so that it can be evaluated on the same game."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from flappy_core.errors import InputError
from flappy_core.section import Listed, Reference, Section, Whole, setting
from flappy_games.flappy.level import LARGEST_SIDE

Span = Annotated[tuple[Annotated[Whole, Field(ge=1, le=LARGEST_SIDE)], ...], Listed, Field(min_length=2, max_length=2)]


class GameSettings(Section):
    env: str = setting(
        "flappy",
        "flappy, bars, a Gymnasium id such as CartPole-v1, or MODULE:NAME of an id, class or function.",
        min_length=1,
    )
    engine: Literal["fast", "ple"] = setting("fast", "Flappy: the project's engine, or real PLE in each actor.")
    width: Whole = setting(288, "Flappy: the screen's width.", ge=1, le=LARGEST_SIDE)
    height: Whole = setting(512, "Flappy: the screen's height.", ge=1, le=LARGEST_SIDE)
    pipe_gap: Whole = setting(100, "Flappy: the gap between the pipes.", ge=1, le=LARGEST_SIDE)
    view: Literal["one-pipe", "two-pipes", "raw", "pixels"] = setting(
        "one-pipe", "Flappy: features of the next pipe or the next two, PLE's eight values unscaled, or its picture."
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
    wrappers: Annotated[tuple[Reference, ...], Listed] = setting(
        (), "Gymnasium: wrappers, innermost first. Each is called with the environment. The flag can be repeated."
    )
    action_masks: bool = setting(True, "Gymnasium: keep to the environment's mask of legal actions, if it has one.")
    env_copies: Whole | None = setting(
        None, "Gymnasium: the most copies of the environment that may be open at once, over all roles.", ge=1
    )
    picture_size: Whole | None = setting(
        None, "Gymnasium: pictures shrink until no side is longer; none to keep them as they are.", ge=8, le=4096
    )
    frame_stack: Whole = setting(1, "Observations that the policy sees at once.", ge=1, le=64)
    curriculum_steps: Whole = setting(
        0, "Steps over which gaps narrow, or bars speed up, to the real game's; 0 for none.", ge=0, le=10**15
    )
    curriculum_ease: float = setting(1.5, "How many times wider the gaps, or slower the bars, start.", ge=1, le=4)

    def first_ease(self, training: bool) -> float:
        """How many times easier than the real game the first episodes are."""
        return self.curriculum_ease if training and self.curriculum_steps else 1.0

    @model_validator(mode="after")
    def _check_game(self) -> Self:
        from flappy_games.catalog import KINDS, make_game

        game = make_game(self)
        for other in KINDS:
            for name in other.own_settings:
                if other.kind != game.kind and getattr(self, name) != GameSettings.model_fields[name].default:
                    raise InputError(f"{name} is a setting of {other.kind} games, and env is {self.env}")
        game.check_settings()
        return self
