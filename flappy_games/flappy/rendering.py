"""Draws PLE's game."""

import numpy as np

from flappy_games.flappy import rules
from flappy_games.rendering import (
    INK,
    Colour,
    backdrop,
    draw_bird,
    draw_box,
    draw_column,
    draw_oval,
    pygame,
    scaled_down,
)


def render(state: np.ndarray, colour: Colour) -> pygame.Surface:
    level, (y, velocity, _), xs, tops = map(tuple, state.reshape(4, 3).tolist())
    (width, height, gap), ground = level, rules.ground_y(level)
    canvas = backdrop(int(width), int(height), ground).copy()
    for x, top in zip(xs, tops, strict=True):
        draw_column(canvas, x - rules.PIPE_WIDTH / 2, rules.PIPE_WIDTH, top, -2)
        draw_column(canvas, x - rules.PIPE_WIDTH / 2, rules.PIPE_WIDTH, top + gap, max(ground + 2, top + gap))
    draw_box(canvas, (226, 205, 156), 0, ground, width, height)
    draw_box(canvas, (121, 190, 92), 0, ground, width, 10)
    for x in np.arange(xs[0] % 16 - 16, width, 16):
        draw_oval(canvas, (121, 190, 92), x, ground + 3, 16, 12)
    draw_box(canvas, INK, 0, ground, width, 1)
    draw_bird(canvas, (rules.bird_x(level), y + rules.BIRD_HEIGHT / 2), -3 * velocity, colour)
    return scaled_down(canvas)
