"""Draws both games from shapes. Everything is drawn at twice its size and scaled down, which smooths the edges."""

import os
from functools import cache

import numpy as np

from flappy_core.errors import InputError
from flappy_core.extras import require
from flappy_games.bars import engine as bars
from flappy_games.engine import Engine
from flappy_games.flappy import rules
from flappy_games.settings import GameSettings
from flappy_games.stacking import Stacked

require("watch", "drawing a game", "pygame")
os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")

import pygame  # noqa: E402

Colour = tuple[int, int, int]

_ZOOM = 2
_INK, _WHITE, _BEAK = (38, 50, 66), (255, 255, 255), (242, 106, 61)
AGENT, PERSON = (255, 203, 61), (255, 143, 177)
_PIPE, _PIPE_LIGHT, _PIPE_DARK = (52, 168, 133), (118, 214, 176), (33, 122, 101)
_BARS_SIDE = 400


def frame_rate(game: GameSettings) -> int:
    return 10 if game.kind == "bars" else 30


def pixels(surface: pygame.Surface) -> np.ndarray:
    return pygame.surfarray.array3d(surface).swapaxes(0, 1).copy()


def draw(engine: Engine, game: int, colour: Colour = AGENT) -> pygame.Surface:
    engine = engine.engine if isinstance(engine, Stacked) else engine
    if isinstance(engine, bars.BarsEngine):
        canvas = _draw_bars(engine.state[game], engine.bars[game], colour)
    elif (scene := engine.scene(game)) is None:
        raise InputError("this environment cannot be drawn: it has no rgb_array render mode")
    elif scene.ndim == 3:  # an environment's own picture
        return pygame.surfarray.make_surface(scene.swapaxes(0, 1))
    else:
        canvas = _draw_flappy(*map(tuple, scene.reshape(4, 3).tolist()), colour=colour)
    return pygame.transform.smoothscale(canvas, (canvas.get_width() // _ZOOM, canvas.get_height() // _ZOOM))


def _box(canvas: pygame.Surface, colour: Colour, *box: float, radius: int = 0, line: int = 0) -> None:
    pygame.draw.rect(canvas, colour, [round(_ZOOM * value) for value in box], line * _ZOOM, radius * _ZOOM)


def _oval(canvas: pygame.Surface, colour: Colour, *box: float) -> None:
    pygame.draw.ellipse(canvas, colour, [round(_ZOOM * value) for value in box])


@cache
def _backdrop(width: int, height: int, horizon: float) -> pygame.Surface:
    sky = np.linspace((98, 182, 232), (224, 243, 245), _ZOOM * height).astype(np.uint8)
    canvas = pygame.surfarray.make_surface(np.broadcast_to(sky, (_ZOOM * width, *sky.shape)))
    for number, x in enumerate(range(14, width, 118)):
        y = horizon * (0.12 + 0.19 * (number * 2 % 3))
        for left, top, size in ((0, 10, 24), (14, 0, 34), (38, 8, 26)):
            _oval(canvas, (244, 250, 253), x + left, y + top, size, size)
        _box(canvas, (244, 250, 253), x + 10, y + 18, 42, 16)
    for colour, rise, spacing in (((176, 219, 214), 64, 150), ((146, 205, 182), 36, 104)):
        for x in range(-spacing // 2, width, spacing):
            _oval(canvas, colour, x, horizon - rise - x % 17, 1.5 * spacing, 3 * rise)
    return canvas


def _column(canvas: pygame.Surface, left: float, width: float, edge: float, end: float) -> None:
    """A pipe or a bar, from the edge that faces the bird to its far end."""
    top, length = min(edge, end), abs(end - edge)
    lip = min(16, length)
    for inset, y, height in ((2, top, length), (0, edge if end > edge else edge - lip, lip)):
        _box(canvas, _PIPE, left + inset, y, width - 2 * inset, height, radius=2)
        _box(canvas, _PIPE_LIGHT, left + inset + 6, y, 6, height)
        _box(canvas, _PIPE_DARK, left + width - inset - 10, y, 9, height)
        _box(canvas, _INK, left + inset, y, width - 2 * inset, height, radius=2, line=1)


def _bird(canvas: pygame.Surface, centre: tuple[float, float], tilt: float, colour: Colour, size: float = 1) -> None:
    """It fills PLE's 34 x 24 box. The wing is down while it climbs."""
    sprite = pygame.Surface((_ZOOM * 38, _ZOOM * 26), pygame.SRCALPHA)
    _oval(sprite, _INK, 2, 1, 30, 24)
    _oval(sprite, colour, 3, 2, 28, 22)
    _oval(sprite, (255, 241, 204), 11, 14, 16, 9)
    wing = 12 if tilt > 0 else 7
    _oval(sprite, _INK, 0, wing, 16, 10)
    _oval(sprite, _WHITE, 1, wing + 1, 14, 8)
    _oval(sprite, _WHITE, 20, 5, 9, 9)
    _oval(sprite, _INK, 24, 7, 4, 5)
    pygame.draw.polygon(sprite, _BEAK, [(_ZOOM * x, _ZOOM * y) for x, y in ((28, 11), (38, 15), (28, 19))])
    turned = pygame.transform.rotozoom(sprite, min(max(tilt, -40), 25), size)
    canvas.blit(turned, turned.get_rect(center=(_ZOOM * centre[0], _ZOOM * centre[1])))


def _draw_flappy(*scene: rules.Triple, colour: Colour) -> pygame.Surface:
    level, (y, velocity, _), xs, tops = scene
    (width, height, gap), ground = level, rules.ground_y(level)
    canvas = _backdrop(int(width), int(height), ground).copy()
    for x, top in zip(xs, tops, strict=True):
        _column(canvas, x - rules.PIPE_WIDTH / 2, rules.PIPE_WIDTH, top, -2)
        _column(canvas, x - rules.PIPE_WIDTH / 2, rules.PIPE_WIDTH, top + gap, max(ground + 2, top + gap))
    _box(canvas, (226, 205, 156), 0, ground, width, height)
    _box(canvas, (121, 190, 92), 0, ground, width, 10)
    for x in np.arange(xs[0] % 16 - 16, width, 16):
        _oval(canvas, (121, 190, 92), x, ground + 3, 16, 12)
    _box(canvas, _INK, 0, ground, width, 1)
    _bird(canvas, (rules.bird_x(level), y + rules.BIRD_HEIGHT / 2), -3 * velocity, colour)
    return canvas


def _draw_bars(state: np.ndarray, standing: np.ndarray, colour: Colour) -> pygame.Surface:
    side = _BARS_SIDE
    canvas = _backdrop(side, side, side).copy()
    for age, size, on_floor in standing[: int(state[bars.BARS])]:
        edge, end = (side * (1 - size), side + 2) if on_floor else (side * size, -2)
        _column(canvas, side * (1 - age / bars.UNITS), side / 10, edge, end)
    _bird(canvas, (side / 2, side * (1 - state[bars.HEIGHT] / bars.UNITS)), 14 * state[bars.VELOCITY], colour, 0.75)
    return canvas


def _font(size: int) -> pygame.font.Font:
    pygame.font.init()  # each time, since closing a Gymnasium environment shuts all of pygame down
    return pygame.font.Font(None, size)


def write(surface: pygame.Surface, text: str, size: int, **anchor: tuple[float, float]) -> None:
    """White text with a dark outline, placed by a rectangle's anchor such as `midtop`."""
    outline, face = (_font(size).render(text, True, colour) for colour in (_INK, _WHITE))
    place = face.get_rect(**anchor)
    for shift in ((-1, -1), (-1, 1), (1, -1), (1, 1), (0, 2)):
        surface.blit(outline, place.move(shift))
    surface.blit(face, place)


def draw_values(surface: pygame.Surface, names: list[str], values: list[float], chosen: int) -> None:
    """A card of each action's Q-value along the bottom, with the chosen one marked."""
    card = pygame.Surface((132, 18 * len(names) + 8), pygame.SRCALPHA)
    pygame.draw.rect(card, (*_INK, 215), card.get_rect(), border_radius=6)
    for row, (name, value) in enumerate(zip(names, values, strict=True)):
        colour = AGENT if row == chosen else (200, 208, 218)
        card.blit(_font(20).render(f"Q({name})", True, colour), (9, 6 + 18 * row))
        number = _font(20).render(f"{value:.2f}", True, colour)
        card.blit(number, number.get_rect(topright=(123, 6 + 18 * row)))
    surface.blit(card, card.get_rect(bottomright=(surface.get_width() - 8, surface.get_height() - 8)))


def side_by_side(surfaces: list[pygame.Surface]) -> pygame.Surface:
    width, height = surfaces[0].get_size()
    joined = pygame.Surface(((width + 4) * len(surfaces) - 4, height))
    joined.fill(_INK)
    joined.blits([(surface, ((width + 4) * number, 0)) for number, surface in enumerate(surfaces)])
    return joined
