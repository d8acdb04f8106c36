"""PLE was written for pygame, which rounds a box's centre. pygame-ce truncates it, and that changes who crashes."""

import math
from functools import cache
from typing import Any

from flappy_games.rendering import pygame


class _RoundingRect(pygame.Rect):
    def _place(self, centre: tuple[float, float]) -> None:
        x, y = (math.copysign(math.floor(abs(value) + 0.5), value) for value in centre)
        self.centerx, self.centery = int(x), int(y)

    center = property(lambda self: (self.centerx, self.centery), _place)


@cache
def _rounding(kind: type) -> type:
    def keep(sprite: Any, rect: pygame.Rect) -> None:
        sprite.box = _RoundingRect(rect)

    return type(kind.__name__, (kind,), {"rect": property(lambda sprite: sprite.box, keep)})


def round_centres(*sprites: Any) -> None:
    """From now on, for each box that these sprites are given."""
    for sprite in sprites:
        rect, sprite.__class__ = sprite.rect, _rounding(sprite.__class__)
        sprite.rect = rect
