"""How often an actor plays at random, and the noise that it adds to a noisy network."""

from dataclasses import replace

import numpy as np

from actors.settings import ExplorationSettings
from flappy_core.messages import Progress
from flappy_core.policy.policy import Policy


def epsilon(settings: ExplorationSettings, actor: int, actors: int, progress: Progress) -> float:
    if settings.schedule == "ladder":
        rung = actor / (actors - 1) if actors > 1 else 0.5  # a lone actor at the top would never get far
        return settings.base ** (1 + settings.spread * rung)
    count = getattr(progress, settings.unit)
    if settings.schedule == "exponential":
        return max(settings.start * settings.decay**count, settings.end)
    return settings.start + (settings.end - settings.start) * min(count / settings.horizon, 1)


def with_noise(policy: Policy, rng: np.random.Generator) -> Policy:
    """One draw from a noisy network. Any other network is returned as it is."""
    if not policy.noise:
        return policy
    fixed, learned = policy.layers[: -len(policy.noise)], policy.layers[-len(policy.noise) :]
    drawn = [
        replace(layer, matrix=layer.matrix + scale * rng.standard_normal(scale.shape, np.float32))
        for layer, scale in zip(learned, policy.noise, strict=True)
    ]
    return replace(policy, layers=(*fixed, *drawn), noise=())
