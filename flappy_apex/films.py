"""Plays a policy as a film: frames for a window or a video file, with a person beside it if they like."""

import itertools
from collections.abc import Generator, Iterable
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np

from flappy_core.policy.policy import Policy
from flappy_core.task import Task
from flappy_core.transitions import TERMINATED
from flappy_games import rendering
from flappy_games.episodes import Episodes
from flappy_games.game import Game
from flappy_games.rendering import pygame

Film = Generator[pygame.Surface, bool | None, None]
"""Send it whether the person flapped."""


class Player:
    """One episode of one game. Players with the same seed meet the same pipes."""

    def __init__(self, game: Game, seed: np.random.SeedSequence, course: Any) -> None:
        self._game, self.engine = game, game.engine(1, seed)
        if course:
            self.engine.start(np.ones(1, np.bool_), course)
        self._episode = Episodes(1, self.engine.unscored_terminal_reward, game.scoring.max_steps)

    @property
    def over(self) -> bool:
        return bool(self._episode.ended[0])

    @property
    def score(self) -> float:
        return float((self._episode.final_scores if self.over else self._episode.scores)[0])

    def step(self, action: int) -> None:
        if not self.over:
            self._episode.record(self.engine.step(np.array([action])))

    def picture(self, colour: rendering.Colour, name: str, show_score: bool, ending: str) -> pygame.Surface:
        surface = self._game.render(self.engine.scene(0), colour)
        width, height = surface.get_size()
        if show_score:
            rendering.write(surface, f"{self.score:,.0f}", 52, midtop=(width / 2, 16))
        rendering.write(surface, name, 24, bottomleft=(10, height - 10))
        if self.over:
            text = ending if self._episode.endings[0] == TERMINATED else "Time is up"
            rendering.write(surface, text, 40, center=(width / 2, height / 2))
        return surface

    def sights(self, task: Task, height: int) -> list[pygame.Surface]:
        """The latest frame of each picture that the policy gets."""
        surfaces, columns = [], task.spec.split(self.engine.observations)
        for picture in task.pictures:
            planes, rows, width, depth = picture.layout(task.spec)
            first = planes - (1 if picture.channels_last else planes // self._game.settings.frame_stack)
            frame = columns[picture.place].reshape(planes, rows, width, depth)[first:].transpose(1, 2, 0, 3)
            surfaces.append(surface := rendering.as_seen(frame.reshape(rows, width, -1), height))
            rendering.write(surface, "What it sees", 24, bottomleft=(10, height - 10))
        return surfaces


def film(
    policy: Policy,
    game: Game,
    *,
    seed: int,
    course: Any = None,
    show_score: bool = True,
    show_values: bool = False,
    with_person: bool = False,
) -> Film:
    """Episode after episode, or just one on a course. With a person, each episode lasts as long as they do."""
    actions = policy.first_action + np.arange(policy.actions) if policy.choices is None else policy.choices
    names = list(game.action_names) or [str(action.tolist()) for action in actions]
    task, ending = game.task(), "Crashed" if game.action_names else "Episode over"
    for episode in range(1) if course and not with_person else itertools.count():
        players = [Player(game, np.random.SeedSequence([seed, episode]), course) for _ in range(1 + with_person)]
        agent, waiting, pause = players[0], with_person, game.frame_rate
        with closing(agent.engine):
            while pause:
                action = int(policy.act(agent.engine.observations, agent.engine.masks)[0])
                pictures = [agent.picture(rendering.AGENT, "Agent" * with_person, show_score, ending)]
                if show_values and not agent.over:
                    rendering.draw_values(
                        pictures[0], names, policy.values(agent.engine.observations)[:, 0].tolist(), action
                    )
                pictures += agent.sights(task, pictures[0].get_height())
                if with_person:
                    pictures.append(mine := players[1].picture(rendering.PERSON, "You", show_score, ending))
                    if waiting:
                        rendering.write(
                            mine, "Press space to flap", 30, center=(mine.get_width() / 2, mine.get_height() / 3)
                        )
                flap = bool((yield rendering.side_by_side(pictures)))
                waiting = waiting and not flap
                if players[-1].over:
                    pause -= 1
                elif not waiting:
                    for player, choice in zip(players, (action, int(flap)), strict=False):
                        player.step(choice)


def save_gif(frames: Iterable[pygame.Surface], path: Path, frame_rate: int) -> None:
    from PIL import Image

    # One palette for all frames, from the first seconds, keeps the sky from flickering and the file small.
    arrays = map(rendering.pixels, frames)
    opening = list(itertools.islice(arrays, 4 * frame_rate))
    palette = Image.fromarray(np.concatenate(opening[::-frame_rate])).quantize(255, Image.Quantize.MAXCOVERAGE)
    images = map(Image.fromarray, itertools.chain(opening, arrays))
    first, *rest = (image.quantize(palette=palette, dither=Image.Dither.NONE) for image in images)
    # A GIF counts in hundredths of a second, so 30 frames a second need delays of unequal length.
    delays = (10 * np.diff(np.round(np.arange(len(rest) + 2) * 100 / frame_rate))).tolist()
    first.save(path, "GIF", save_all=True, append_images=rest, duration=delays, loop=0)


def save_mp4(frames: Iterable[pygame.Surface], path: Path, frame_rate: int) -> None:
    import imageio_ffmpeg

    arrays = map(rendering.pixels, frames)
    first = next(arrays)
    height, width = first.shape[0] // 2 * 2, first.shape[1] // 2 * 2  # H.264 needs even sides
    writer = imageio_ffmpeg.write_frames(
        str(path.absolute()), (width, height), fps=frame_rate, macro_block_size=2, quality=7
    )
    writer.send(None)
    try:
        for array in itertools.chain([first], arrays):
            writer.send(array[:height, :width].tobytes())
    finally:
        writer.close()
