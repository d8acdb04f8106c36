"""Everything that decides which network a learner builds, and how it is stored. Needs no torch."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from flappy_core.policy.graph import Graph
from flappy_core.policy.layers import LayerStack
from flappy_core.policy.policy import Policy
from flappy_core.task import Task
from learner.cnn import WIDTH
from learner.settings import LearnerSettings, NetworkSettings
from learner.shapes import Weights, layer_names, output_units, to_stack, with_bias


@dataclass(frozen=True, eq=False)
class Blueprint:
    network: NetworkSettings
    make_encoder: Callable[[], Any] | None = None
    loss: Callable[..., Any] | None = None
    """A user's."""
    graph: bytes | None = None
    """The ONNX model of a network that is not a plain stack. `learner.preflight` traces it."""
    initial: Weights = field(default_factory=dict)
    """Weights to start from, in place of random ones."""
    architecture: dict[str, Any] = field(default_factory=dict)
    """The settings that its policies carry."""

    @property
    def plain_stack(self) -> bool:
        return self.network.plain_stack and self.make_encoder is None

    @property
    def compiled(self) -> bool:
        """Whether the compiled MLP trains it, and not a torch module."""
        return self.plain_stack and not (self.network.noise or self.network.split_streams or self.loss)

    def skips_background(self, task: Task, settings: LearnerSettings) -> bool:
        """Whether `learner.sparse` can train it, given a CPU."""
        network, columns = self.network, [task.spec.columns[picture.place] for picture in task.pictures]
        fits = (
            bool(network.layers) and network.layers[0] % WIDTH == 0 and all(c.dtype in ("|u1", "|b1") for c in columns)
        )
        return settings.skip_background and settings.threads == 1 and network.cnn != "none" and fits and not self.loss

    def policy(self, task: Task, weights: Weights, updates: int, with_noise: bool = False) -> Policy:
        settings, with_noise = self.network, with_noise and self.network.noise > 0
        network: LayerStack | Graph
        if self.plain_stack:
            network = to_stack(weights, settings, with_noise)
        else:
            assert self.graph is not None
            layers = layer_names(settings)
            scales = {f"{layer}.{part}_scale" for layer in layers for part in ("weight", "bias")}
            noise = {layer: with_bias(weights, layer, "_scale") for layer in layers if with_noise}
            kept = {name: array for name, array in weights.items() if name not in scales}
            network = Graph(self.graph, kept, output_units(settings, task.actions), noise)
        support = np.linspace(settings.value_min, settings.value_max, settings.atoms, dtype=np.float32)
        return Policy(
            task.spec,
            None if self.make_encoder else task.features,
            network,
            dueling=settings.dueling,
            support=support if settings.atoms > 1 else None,
            names=task.names,
            game=task.game,
            architecture=self.architecture,
            first_action=task.first_action,
            updates=updates,
            choices=task.choices,
            masked=task.masked,
            raw_spec=task.raw_spec,
        )
