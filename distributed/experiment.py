"""What a run trains: its settings with the game, the task and the network that they stand for."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from distributed.options.init_from import initial_weights, read_source
from distributed.options.recipes import Values
from distributed.options.resolve import resolve
from distributed.options.settings import Settings
from distributed.resources import check_memory, sized_in_bytes
from distributed.runtimes.roles import Kind, Role
from flappy_core.errors import InputError
from flappy_core.task import Task
from flappy_core.user_code import UserCode
from flappy_games.catalog import make_game
from flappy_games.game import Game
from learner.blueprint import Blueprint
from learner.shapes import Shapes, misfit, weight_shapes


@dataclass(frozen=True)
class Experiment:
    settings: Settings
    game: Game
    task: Task
    blueprint: Blueprint
    shapes: Shapes
    """Of the network's weights."""

    def role(self, kind: Kind, index: int = 0, incarnation: int = 0) -> Role:
        """Each gets only the user's code that it runs, so that an actor never imports an encoder's torch."""
        game = self.game if kind in ("actor", "evaluator") else None
        blueprint = self.blueprint if kind == "learner" else None
        return Role(kind, index, incarnation, self.settings, self.task, game, blueprint)


def try_game(given: Values, settings: Settings, code: UserCode | None) -> tuple[Settings, Game]:
    """The settings again, with the defaults that follow from what their game shows."""
    game = make_game(settings, code)
    settings = resolve(given, found) if (found := game.defaults_once_tried()) else settings
    return settings, game.with_defaults_of(settings)


def make_experiment(
    settings: Settings, code: UserCode | None = None, on_cluster: bool = False, game: Game | None = None
) -> Experiment:
    """For a run that has no checkpoint. Refuses what could not train."""
    game = game or make_game(settings, code)
    task = game.task()
    if settings.init_from is None:
        return assemble(settings, game, task, code, on_cluster)
    source = read_source(settings.init_from)
    task, weights = initial_weights(source, settings, task)
    experiment = assemble(settings, game, task, code, on_cluster)
    if difference := misfit(weights, experiment.shapes):
        raise InputError(f"init_from ({settings.init_from}) has another network than this run: {difference}")
    return replace(experiment, blueprint=replace(experiment.blueprint, initial=weights))


def assemble(settings: Settings, game: Game, task: Task, code: UserCode | None, on_cluster: bool) -> Experiment:
    if settings.network.convolutions and task.grid is None:
        raise InputError("network.convolutions needs a game whose features form a grid: env bars with bars_view grid")
    if task.pictures:
        settings = sized_in_bytes(settings, task, game.examples())
    if not on_cluster:  # a cluster's nodes are checked once they are known
        check_memory(settings, task)
    code = code or UserCode()
    blueprint = Blueprint(
        settings.network,
        make_encoder=_encoder_factory(settings.encoder, game, code) if settings.encoder else None,
        loss=code.load("loss", settings.loss) if settings.loss else None,
        architecture=settings.architecture(),
    )
    if blueprint.plain_stack and not blueprint.loss:
        return Experiment(settings, game, task, blueprint, weight_shapes(task, settings.network))
    from learner.preflight import preflight

    return Experiment(
        settings, game, task, *preflight(task, blueprint, settings.learner, _examples(game, task, blueprint))
    )


def _encoder_factory(reference: str, game: Game, code: UserCode) -> Any:
    encoder = code.load("encoder", reference)
    if hasattr(encoder, "forward") and not isinstance(encoder, type):
        raise InputError(
            f"encoder ({reference}) is a module that is already built. Give its class, or a function that takes the "
            "observation space and returns it."
        )
    return partial(encoder, game.observation_space())


def _examples(game: Game, task: Task, blueprint: Blueprint) -> np.ndarray:
    """An encoder and a user's loss get float32, which must not lose what tells observations apart."""
    examples = game.examples()
    for column, values in zip(task.spec.columns, task.spec.split(examples), strict=True):
        exact = values.astype(np.float64)
        lost = (spread := np.ptp(exact, axis=0)) < 16 * np.abs(exact - values.astype(np.float32)).max(0)
        if (blueprint.make_encoder or blueprint.loss) and (lost & (spread > 0)).any():
            raise InputError(
                f"{column.name} has values near {np.abs(exact).max():.3g} that float32 cannot tell apart, and your "
                "own encoder or loss gets float32. Subtract their offset with gymnasium.wrappers.TransformObservation."
            )
    return examples
