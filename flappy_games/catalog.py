"""Which game a run's `env` stands for."""

from typing import Any

from flappy_core.policy.policy import Policy
from flappy_core.user_code import UserCode
from flappy_games.bars.game import Bars
from flappy_games.flappy.game import Flappy
from flappy_games.flappy.pixel_game import PixelFlappy
from flappy_games.game import Game
from flappy_games.gym.arcade import Atari, MinAtar
from flappy_games.gym.game import Gym
from flappy_games.settings import GameSettings

BUILT_IN: dict[str, type[Game]] = {game.kind: game for game in (Flappy, Bars)}
"""Any other name is a Gymnasium id."""
KINDS: tuple[type[Game], ...] = (*BUILT_IN.values(), Gym)
_TRAINING_ONLY = ("engine", "widths", "heights", "pipe_gaps", "level_step", "curriculum_steps")


def make_game(settings: GameSettings, code: UserCode | None = None) -> Game:
    """`settings` may be a whole run's."""
    own = GameSettings.model_construct(**{name: getattr(settings, name) for name in GameSettings.model_fields})
    if own.env in BUILT_IN:
        return (PixelFlappy if (own.env, own.view) == ("flappy", "pixels") else BUILT_IN[own.env])(own, code)
    return next((kind for kind in (Atari, MinAtar) if kind.covers(own)), Gym)(own, code)


def stored_game(policy: Policy) -> dict[str, Any]:
    """The settings of a policy's game: real PLE only for its screen, and none of training's changing levels."""
    own = GameSettings.model_fields.keys() - _TRAINING_ONLY
    own |= {"engine"} if policy.game.get("view") == "pixels" else set()
    return {name: value for name, value in policy.game.items() if name in own}
