"""The real PLE, behind the same interface as the fast engine. One seed gives both engines the same pipes."""

import os
from collections.abc import Sequence
from typing import Any

import numpy as np

from flappy_core.silence import silence
from flappy_games.engine import Step
from flappy_games.flappy import rules
from flappy_games.flappy.engine import BIRD, TOPS, XS, FlappyStarts, draw_top
from flappy_games.flappy.level import OBSERVATION_NAMES, Course, Level
from flappy_games.flappy.ple_check import require_ple
from flappy_games.streams import new_streams


class _Gaps(np.random.RandomState):
    """The generator that PLE asks for each gap: a script first, then the game's own stream."""

    def __init__(self, level: Level, stream: np.ndarray) -> None:
        super().__init__(int(stream[0]) % 2**32)  # PLE also draws its colours
        self.level, self.stream = level, stream
        self.script: list[int] = []

    def random_integers(self, *_: Any) -> int:  # type: ignore[override]
        return int(self.script.pop(0) if self.script else draw_top(*self.level.floats[1:], self.stream, 0))


class PleEngine(FlappyStarts):
    def __init__(self, level: Level, games: int, seed: np.random.SeedSequence, screens: bool = False) -> None:
        require_ple()
        os.environ.update(SDL_VIDEODRIVER="dummy", SDL_AUDIODRIVER="dummy", SDL_NO_SIGNAL_HANDLERS="1")
        streams = new_streams(games, seed)
        self._gaps = [_Gaps(level, streams[game : game + 1]) for game in range(games)]
        with silence():  # both print when imported, and libpng warns about each of PLE's images
            import pygame
            from ple import PLE
            from ple.games.flappybird import FlappyBird

            from flappy_games.flappy.ple_sprites import round_centres

            self._ples = [PLE(FlappyBird(*level), rng=gaps) for gaps in self._gaps]
        for ple in self._ples:
            round_centres(ple.game.player, *ple.game.pipe_group)
            # All games would share the display. And drawing is most of a step, so it is done only for `screens`.
            size = (level.width, round(rules.ground_y(level.floats))) if screens else (0, 0)
            ple.game.screen = pygame.Surface(size, 0, 32, (0xFF0000, 0xFF00, 0xFF, 0))
        streams[:] = new_streams(games, seed)  # PLE draws, and throws away, gaps of its own while it is built
        self._keys = self._ples[0].getActionSet()[::-1]  # PLE ignores anything but its own key codes
        self.observations = np.empty((games, len(OBSERVATION_NAMES)), np.float32)
        self._none = np.zeros(games, np.bool_)
        self.reset(~self._none)

    def step(self, actions: np.ndarray) -> Step:
        return self.step_or_reset(actions, self._none)

    def step_or_reset(self, actions: np.ndarray, games: np.ndarray) -> Step:
        rewards, crashed = np.zeros(len(actions), np.float32), np.zeros(len(actions), np.bool_)
        for game, ple in enumerate(self._ples):
            if games[game]:
                self._reset(game)
            else:
                rewards[game], crashed[game] = ple.act(self._keys[actions[game]]), ple.game_over()
                self._observe(game)
        return Step(rewards, crashed)

    def reset(self, games: np.ndarray) -> None:
        for game in np.flatnonzero(games).tolist():
            self._reset(game)

    def follow(self, course: Course, games: np.ndarray | None = None) -> None:
        for game in np.flatnonzero(~self._none if games is None else games).tolist():
            self._ples[game].game.player.vel = float(course.velocity)
            self._reset(game, course.gaps)

    def _reset(self, game: int, script: Sequence[int] = ()) -> None:
        self._gaps[game].script = list(script)
        self._ples[game].reset_game()
        self._observe(game)
        world = self._ples[game].game  # PLE would leave the last episode on its screen until the next step
        world.backdrop.draw_background(world.screen)
        world.pipe_group.draw(world.screen)
        world.player.draw(world.screen)

    def screen(self, game: int) -> np.ndarray:
        """What lies above the ground, as (height, width, 4): blue, green, red and a spare byte."""
        screen = self._ples[game].game.screen
        return np.frombuffer(screen.get_buffer(), np.uint8).reshape(screen.get_height(), -1, 4)

    def place(self, games: np.ndarray, states: np.ndarray) -> None:
        for game, state in zip(np.flatnonzero(games).tolist(), states.tolist(), strict=True):
            world = self._ples[game].game
            bird = world.player
            bird.pos_y, bird.vel, wing = state[BIRD:XS]
            bird.flapped, bird.thrust_time = wing != rules.GLIDING, 1 / 30 if wing == rules.THRUSTING else 0.0
            bird.rect.center = (bird.pos_x, bird.pos_y)
            for pipe, x, top in zip(world.pipe_group, state[XS:TOPS], state[TOPS:], strict=True):
                pipe.x, pipe.gap_start = x, int(top)
                pipe.rect.center = (x, world.height / 2)
            self._observe(game)

    def scene(self, game: int) -> np.ndarray:
        world = self._ples[game].game
        xs, tops = zip(*((pipe.x, pipe.gap_start) for pipe in world.pipe_group), strict=True)
        return np.array([*self._gaps[game].level, world.player.pos_y, world.player.vel, rules.GLIDING, *xs, *tops])

    def _observe(self, game: int) -> None:
        state = self._ples[game].getGameState()
        self.observations[game] = [state[name] for name in OBSERVATION_NAMES]
