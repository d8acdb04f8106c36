"""A window that shows frames at a game's own pace and reads the keyboard."""

from typing import NamedTuple

from flappy_games.rendering import pygame

_FLAP_KEYS = (pygame.K_SPACE, pygame.K_UP, pygame.K_w)


class Input(NamedTuple):
    flap: bool
    quit: bool


class Screen:
    def __init__(self, title: str, frame_rate: int) -> None:
        pygame.display.init()
        self._title = f"flappy-apex: {title}"
        self._clock, self._frame_rate = pygame.time.Clock(), frame_rate

    @property
    def visible(self) -> bool:
        return pygame.display.get_driver() not in ("dummy", "offscreen")

    def show(self, frame: pygame.Surface) -> Input:
        """Gives what was pressed since the last frame."""
        screen = pygame.display.get_surface()
        if screen is None or screen.get_size() != frame.get_size():
            screen = pygame.display.set_mode(frame.get_size())
            pygame.display.set_caption(self._title)
        screen.blit(frame, (0, 0))
        pygame.display.flip()
        self._clock.tick(self._frame_rate)
        events = pygame.event.get()
        keys, kinds = {event.key for event in events if event.type == pygame.KEYDOWN}, {event.type for event in events}
        flap = bool(keys.intersection(_FLAP_KEYS)) or pygame.MOUSEBUTTONDOWN in kinds
        return Input(flap, pygame.QUIT in kinds or bool(keys & {pygame.K_ESCAPE, pygame.K_q}))

    def close(self) -> None:
        pygame.display.quit()
