"""Plays a policy as a film: frames for a window or a video file, with a person beside it if they like."""

import itertools
from collections.abc import Generator, Iterable
from pathlib import Path

import numpy as np

from flappy_core.policy.policy import Policy
from flappy_games import rendering as drawing
from flappy_games.catalog import make_engine, protocol
from flappy_games.flappy.level import Course
from flappy_games.rendering import pygame
from flappy_games.settings import GameSettings

Film = Generator[pygame.Surface, bool | None, None]
"""Send it whether the person flapped."""


class Player:
    """One episode of one game. Players with the same seed meet the same pipes."""

    def __init__(self, game: GameSettings, seed: np.random.SeedSequence, course: Course | None) -> None:
        self.engine = make_engine(game, 1, seed)
        if course:
            self.engine.follow(course)
        self.score, self.steps, self.over, self.crashed = 0.0, 0, False, False
        self._limit = protocol(game).max_steps

    def step(self, action: int) -> None:
        if not self.over:
            step = self.engine.step(np.array([action]))
            self.steps, self.crashed = self.steps + 1, bool(step.crashed[0])
            self.score += float(step.rewards[0]) - self.engine.unscored_crash_reward * self.crashed
            self.over = self.crashed or self.steps == self._limit or (step.timed_out is not None and step.timed_out[0])

    def picture(self, colour: drawing.Colour, name: str, show_score: bool, ending: str) -> pygame.Surface:
        surface = drawing.draw(self.engine, 0, colour)
        width, height = surface.get_size()
        if show_score:
            drawing.write(surface, f"{self.score:,.0f}", 52, midtop=(width / 2, 16))
        drawing.write(surface, name, 24, bottomleft=(10, height - 10))
        if self.over:
            drawing.write(surface, ending if self.crashed else "Time is up", 40, center=(width / 2, height / 2))
        return surface


def film(
    policy: Policy,
    game: GameSettings,
    *,
    seed: int,
    course: Course | None = None,
    show_score: bool = True,
    show_values: bool = False,
    with_person: bool = False,
) -> Film:
    """Episode after episode, or just one on a course. With a person, each episode lasts as long as they do."""
    ours = game.kind != "gymnasium"
    names = ["glide", "flap"] if ours else [str(policy.first_action + action) for action in range(policy.actions)]
    ending = "Crashed" if ours else "Episode over"
    for episode in range(1) if course and not with_person else itertools.count():
        players = [Player(game, np.random.SeedSequence([seed, episode]), course) for _ in range(1 + with_person)]
        agent, waiting, pause = players[0], with_person, drawing.frame_rate(game)
        while pause:
            action = int(policy.act(agent.engine.observations)[0])
            pictures = [agent.picture(drawing.AGENT, "Agent" * with_person, show_score, ending)]
            if show_values and not agent.over:
                drawing.draw_values(pictures[0], names, policy.values(agent.engine.observations)[:, 0].tolist(), action)
            if with_person:
                pictures.append(mine := players[1].picture(drawing.PERSON, "You", show_score, ending))
                if waiting:
                    drawing.write(mine, "Press space to flap", 30, center=(mine.get_width() / 2, mine.get_height() / 3))
            flap = bool((yield drawing.side_by_side(pictures)))
            waiting = waiting and not flap
            if players[-1].over:
                pause -= 1
            elif not waiting:
                for player, choice in zip(players, (action, int(flap)), strict=False):
                    player.step(choice)


def save_gif(frames: Iterable[pygame.Surface], path: Path, frame_rate: int) -> None:
    from PIL import Image

    # One palette for all frames, from the first seconds, keeps the sky from flickering and the file small.
    arrays = map(drawing.pixels, frames)
    opening = list(itertools.islice(arrays, 4 * frame_rate))
    palette = Image.fromarray(np.concatenate(opening[::-frame_rate])).quantize(255, Image.Quantize.MAXCOVERAGE)
    images = map(Image.fromarray, itertools.chain(opening, arrays))
    first, *rest = (image.quantize(palette=palette, dither=Image.Dither.NONE) for image in images)
    # A GIF counts in hundredths of a second, so 30 frames a second need delays of unequal length.
    delays = (10 * np.diff(np.round(np.arange(len(rest) + 2) * 100 / frame_rate))).tolist()
    first.save(path, "GIF", save_all=True, append_images=rest, duration=delays, loop=0)


def save_mp4(frames: Iterable[pygame.Surface], path: Path, frame_rate: int) -> None:
    import imageio_ffmpeg

    arrays = map(drawing.pixels, frames)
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
