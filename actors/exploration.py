"""How often an actor plays at random."""

from actors.settings import ExplorationSettings
from flappy_core.messages import Progress


def epsilon(settings: ExplorationSettings, actor: int, actors: int, progress: Progress) -> float:
    if settings.schedule == "ladder":
        rung = actor / (actors - 1) if actors > 1 else 0.5  # a lone actor at the top would never get far
        opening = 1 - progress.steps / settings.opening if settings.opening else 0
        return max(settings.base ** (1 + settings.spread * rung), opening)
    count = getattr(progress, settings.unit)
    if settings.schedule == "exponential":
        return max(settings.start * settings.decay**count, settings.end)
    return settings.start + (settings.end - settings.start) * min(count / settings.horizon, 1)
