"""Shapes and text for drawing games. Shapes are drawn at twice their size and scaled down, which smooths the edges."""

import colorsys
import os
from functools import cache

import numpy as np

from flappy_core.extras import require

require("watch", "drawing a game", "pygame")
os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")

import pygame  # noqa: E402

Colour = tuple[int, int, int]

ZOOM = 2
INK, _WHITE, _BEAK = (38, 50, 66), (255, 255, 255), (242, 106, 61)
AGENT, PERSON = (255, 203, 61), (255, 143, 177)
_PIPE, _PIPE_LIGHT, _PIPE_DARK = (52, 168, 133), (118, 214, 176), (33, 122, 101)


def pixels(surface: pygame.Surface) -> np.ndarray:
    return pygame.surfarray.array3d(surface).swapaxes(0, 1).copy()


def enlarged(picture: np.ndarray, height: int) -> pygame.Surface:
    """(height, width, 3) values up to 255, by the least whole factor that makes them at least so high."""
    surface = pygame.surfarray.make_surface(picture.astype(np.uint8).swapaxes(0, 1))
    return pygame.transform.scale_by(surface, -(-height // len(picture)))


def as_seen(frame: np.ndarray, height: int) -> pygame.Surface:
    """A (height, width, channels) frame of an observation. Where those are not grey or colour, each gets a hue."""
    values, channels = frame.astype(np.float64), frame.shape[2]
    if frame.dtype != np.uint8 or frame.max() < 32:
        values = (values - values.min()) * 255 / (np.ptp(values) or 1)
    hues = [colorsys.hsv_to_rgb(channel / channels, channels > 1, 1) for channel in range(channels)]
    surface = pygame.surfarray.make_surface((values @ hues).clip(0, 255).astype(np.uint8).swapaxes(0, 1))
    return pygame.transform.scale(surface, (height * frame.shape[1] // frame.shape[0], height))


def scaled_down(canvas: pygame.Surface) -> pygame.Surface:
    return pygame.transform.smoothscale(canvas, (canvas.get_width() // ZOOM, canvas.get_height() // ZOOM))


def draw_box(canvas: pygame.Surface, colour: Colour, *box: float, radius: int = 0, line: int = 0) -> None:
    pygame.draw.rect(canvas, colour, [round(ZOOM * value) for value in box], line * ZOOM, radius * ZOOM)


def draw_oval(canvas: pygame.Surface, colour: Colour, *box: float) -> None:
    pygame.draw.ellipse(canvas, colour, [round(ZOOM * value) for value in box])


@cache
def backdrop(width: int, height: int, horizon: float) -> pygame.Surface:
    sky = np.linspace((98, 182, 232), (224, 243, 245), ZOOM * height).astype(np.uint8)
    canvas = pygame.surfarray.make_surface(np.broadcast_to(sky, (ZOOM * width, *sky.shape)))
    for number, x in enumerate(range(14, width, 118)):
        y = horizon * (0.12 + 0.19 * (number * 2 % 3))
        for left, top, size in ((0, 10, 24), (14, 0, 34), (38, 8, 26)):
            draw_oval(canvas, (244, 250, 253), x + left, y + top, size, size)
        draw_box(canvas, (244, 250, 253), x + 10, y + 18, 42, 16)
    for colour, rise, spacing in (((176, 219, 214), 64, 150), ((146, 205, 182), 36, 104)):
        for x in range(-spacing // 2, width, spacing):
            draw_oval(canvas, colour, x, horizon - rise - x % 17, 1.5 * spacing, 3 * rise)
    return canvas


def draw_column(canvas: pygame.Surface, left: float, width: float, edge: float, end: float) -> None:
    """A pipe or a bar, from the edge that faces the bird to its far end."""
    top, length = min(edge, end), abs(end - edge)
    lip = min(16, length)
    for inset, y, height in ((2, top, length), (0, edge if end > edge else edge - lip, lip)):
        draw_box(canvas, _PIPE, left + inset, y, width - 2 * inset, height, radius=2)
        draw_box(canvas, _PIPE_LIGHT, left + inset + 6, y, 6, height)
        draw_box(canvas, _PIPE_DARK, left + width - inset - 10, y, 9, height)
        draw_box(canvas, INK, left + inset, y, width - 2 * inset, height, radius=2, line=1)


def draw_bird(
    canvas: pygame.Surface, centre: tuple[float, float], tilt: float, colour: Colour, size: float = 1
) -> None:
    """It fills PLE's 34 x 24 box. The wing is down while it climbs."""
    sprite = pygame.Surface((ZOOM * 38, ZOOM * 26), pygame.SRCALPHA)
    draw_oval(sprite, INK, 2, 1, 30, 24)
    draw_oval(sprite, colour, 3, 2, 28, 22)
    draw_oval(sprite, (255, 241, 204), 11, 14, 16, 9)
    wing = 12 if tilt > 0 else 7
    draw_oval(sprite, INK, 0, wing, 16, 10)
    draw_oval(sprite, _WHITE, 1, wing + 1, 14, 8)
    draw_oval(sprite, _WHITE, 20, 5, 9, 9)
    draw_oval(sprite, INK, 24, 7, 4, 5)
    pygame.draw.polygon(sprite, _BEAK, [(ZOOM * x, ZOOM * y) for x, y in ((28, 11), (38, 15), (28, 19))])
    turned = pygame.transform.rotozoom(sprite, min(max(tilt, -40), 25), size)
    canvas.blit(turned, turned.get_rect(center=(ZOOM * centre[0], ZOOM * centre[1])))


def _font(size: int) -> pygame.font.Font:
    pygame.font.init()  # each time, since closing a Gymnasium environment shuts all of pygame down
    return pygame.font.Font(None, size)


def write(surface: pygame.Surface, text: str, size: int, **anchor: tuple[float, float]) -> None:
    """White text with a dark outline, placed by a rectangle's anchor such as `midtop`."""
    outline, face = (_font(size).render(text, True, colour) for colour in (INK, _WHITE))
    place = face.get_rect(**anchor)
    for shift in ((-1, -1), (-1, 1), (1, -1), (1, 1), (0, 2)):
        surface.blit(outline, place.move(shift))
    surface.blit(face, place)


def draw_values(surface: pygame.Surface, names: list[str], values: list[float], chosen: int) -> None:
    """A card of each action's Q-value along the bottom, with the chosen one marked."""
    card = pygame.Surface((132, 18 * len(names) + 8), pygame.SRCALPHA)
    pygame.draw.rect(card, (*INK, 215), card.get_rect(), border_radius=6)
    for row, (name, value) in enumerate(zip(names, values, strict=True)):
        colour = AGENT if row == chosen else (200, 208, 218)
        card.blit(_font(20).render(f"Q({name})", True, colour), (9, 6 + 18 * row))
        number = _font(20).render(f"{value:.2f}", True, colour)
        card.blit(number, number.get_rect(topright=(123, 6 + 18 * row)))
    surface.blit(card, card.get_rect(bottomright=(surface.get_width() - 8, surface.get_height() - 8)))


def side_by_side(surfaces: list[pygame.Surface]) -> pygame.Surface:
    *lefts, right = np.cumsum([0, *(surface.get_width() + 4 for surface in surfaces)]).tolist()
    joined = pygame.Surface((right - 4, surfaces[0].get_height()))
    joined.fill(INK)
    joined.blits([(surface, (left, 0)) for left, surface in zip(lefts, surfaces, strict=True)])
    return joined
