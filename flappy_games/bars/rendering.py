"""Draws the bars game."""

import numpy as np

from flappy_games.bars import engine as bars
from flappy_games.rendering import Colour, backdrop, draw_bird, draw_column, pygame, scaled_down


def render(state: np.ndarray, standing: np.ndarray, colour: Colour) -> pygame.Surface:
    side = 400
    canvas = backdrop(side, side, side).copy()
    for age, size, on_floor in standing[: int(state[bars.BARS])]:
        edge, end = (side * (1 - size), side + 2) if on_floor else (side * size, -2)
        draw_column(canvas, side * (1 - age / bars.UNITS), side / 10, edge, end)
    draw_bird(canvas, (side / 2, side * (1 - state[bars.HEIGHT] / bars.UNITS)), 14 * state[bars.VELOCITY], colour, 0.75)
    return scaled_down(canvas)
