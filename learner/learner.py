"""The learner: trains on rounds of batches from the shards, and gives back priorities and versioned weights."""

import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from flappy_core.codec import pack, unpack
from flappy_core.errors import DivergedError
from flappy_core.messages import LearnReport, Priorities, Progress, Sample
from flappy_core.policy.policy import Layer, Policy
from flappy_core.task import Task
from learner.batches import Feeder
from learner.compiled.mlp import initial_parameters, split_matrices
from learner.cuda_graph import CaptureError, Stepper, checked_graph, step_eagerly
from learner.devices import device_name, pick_device
from learner.layout import ACTIVATIONS, Layout
from learner.losses import Batch, CategoricalLoss
from learner.settings import LearnerSettings, NetworkSettings
from learner.update import Update, learning_rate, schedule


class Learner:
    def __init__(
        self,
        task: Task,
        network: NetworkSettings,
        settings: LearnerSettings,
        *,
        beta: float,
        device: str,
        seed: np.random.SeedSequence,
    ) -> None:
        self._task, self._network, self._settings = task, network, settings
        self._notices: list[str] = []
        self.device = pick_device(device, self._notices.append)
        self._device_name = device_name(self.device)
        self._rng = np.random.default_rng(seed)
        self._layout = Layout(task, network)
        generator = torch.Generator().manual_seed(int(self._rng.integers(2**63)))
        parameters = initial_parameters(self._layout, network, generator).to(self.device)
        self._update = Update(task, self._layout, network, settings, parameters)
        self._feeder = Feeder(task, beta, self.device)
        self._captures = self.device.type == "cuda" and settings.cuda_graph
        self._stepper: Stepper | None = None
        self._updates = self._target_copies = 0
        self._unfinished: dict[str, Any] | None = None  # a round that a budget cut short
        self._mark: float | None = None

    def train(self, limit: int, progress: Progress, *messages: bytes) -> tuple[LearnReport, bytes, *tuple[bytes, ...]]:
        """Make up to `limit` updates from one sample a shard, or with none go on with the round that was cut short.

        Gives the new weights and, once the round is complete, each sample's priorities.
        """
        seconds: dict[str, float] = defaultdict(float)

        def spent(activity: str) -> None:
            now = time.perf_counter()
            seconds[activity] += now - (self._mark or now)
            self._mark = now

        spent("waiting")
        if messages:
            self._unfinished = {"messages": messages, "errors": np.empty((0, self._settings.batch_size), np.float32)}
        assert self._unfinished is not None
        samples = [Sample.unpack(message) for message in self._unfinished["messages"]]
        first, parts = len(self._unfinished["errors"]), []
        with self._torch_settings():
            self._copy_target_by_episodes(progress.episodes)
            for batches in self._feeder.chunks(samples, first, first + limit):
                spent("preparing")
                parts.append((self._learn(batches), batches.weights))
                spent("updating")
            fits, shares = (torch.cat(field) for field in zip(*parts, strict=True))
            errors, values, residuals = fits.unbind(1)
            loss = float((self._update.loss.losses(residuals) * shares).sum(1).mean())  # the first wait for a GPU
            if not (np.isfinite(loss) and np.isfinite(float(self._update.state["online"].sum()))):
                raise DivergedError(
                    f"the loss is no longer finite at update {self._updates:,}. Lower learner.learning_rate."
                )
            spent("updating")
            self._unfinished["errors"] = np.concatenate([self._unfinished["errors"], errors.abs().cpu().numpy()])
        weights, priorities = self.weights(), self._priorities(samples)
        spent("sending")
        rate = float(learning_rate(self._settings, np.array(self._updates)))
        notices, self._notices = tuple(self._notices), []
        report = LearnReport(
            len(errors), self._updates, loss, float(values.mean()), rate, dict(seconds), self._device_name, notices
        )
        return report, weights, *priorities

    @contextmanager
    def _torch_settings(self) -> Iterator[None]:
        """Both settings belong to the process, which under --serial is the user's."""
        threads = torch.get_num_threads()
        torch.set_num_threads(self._settings.threads)
        torch.set_flush_denormal(True)  # Adam's moments of dead units decay into denormals, which are very slow
        try:
            with torch.inference_mode():
                yield
        finally:
            torch.set_flush_denormal(False)
            torch.set_num_threads(threads)

    def _copy_target_by_episodes(self, episodes: int) -> None:
        settings = self._settings
        due = episodes // settings.target_period
        if settings.target_update == "hard" and settings.target_unit == "episodes" and due != self._target_copies:
            self._update.state["target"].copy_(self._update.state["online"])
            self._target_copies = due

    def _learn(self, batches: Batch) -> Tensor:
        """One update for each batch of a chunk."""
        count = len(batches.returns)
        rates = self._feeder.send(schedule(self._settings, self._updates, count))
        noise = self._draw_noise(count) if self._network.noise else None
        self._stepper = self._stepper or self._pick_stepper(batches, rates, noise)
        self._updates += count
        return self._stepper(batches, rates, noise)

    def _draw_noise(self, count: int) -> Tensor:
        """(count, 2, weights). Each update has a seed of its own, so where a round is cut changes nothing."""
        noise, generator = torch.empty(count, 2, self._layout.size, device=self.device), torch.Generator(self.device)
        for draw, seed in zip(noise, self._rng.integers(2**63, size=count).tolist(), strict=True):
            draw.normal_(generator=generator.manual_seed(seed))
        return noise

    def _pick_stepper(self, batches: Batch, rates: Tensor, noise: Tensor | None) -> Stepper:
        if self._captures:
            try:
                return checked_graph(self._update, batches, rates, noise)
            except CaptureError as error:
                self._notices.append(f"The update runs without a CUDA graph, and so more slowly: {error}")
        return partial(step_eagerly, self._update)

    def _priorities(self, samples: Sequence[Sample]) -> list[bytes]:
        assert self._unfinished is not None
        errors = self._unfinished["errors"]
        if len(errors) < len(samples[0].keys):
            return [b""] * len(samples)
        self._unfinished = None
        parts = np.split(errors, np.cumsum([sample.keys.shape[1] for sample in samples[:-1]], dtype=int), axis=1)
        return [
            Priorities(s.incarnation, s.keys.ravel(), p.ravel()).pack() for s, p in zip(samples, parts, strict=True)
        ]

    def go_on_from(self, updates: int) -> bytes:
        """Take the run's count, which is ahead of a snapshot's, and give the weights."""
        self._updates = updates
        return self.weights()

    def weights(self) -> bytes:
        """The online network, for the actors."""
        return self._export("online", with_noise=self._update.online.weights.noisy).pack()

    def policy(self) -> bytes:
        """The averaged weights without noise, to evaluate and to keep."""
        return self._export("average", with_noise=False).pack()

    def _export(self, name: str, with_noise: bool) -> Policy:
        def matrices(vector: Tensor) -> list[np.ndarray]:
            dense = self._update.online.weights.expand(vector).cpu()
            return [matrix.numpy() for matrix in split_matrices(dense, self._layout)]

        parameters, size = self._update.state[name], self._layout.size
        *hidden, last = matrices(parameters[:size])
        bounds = ACTIVATIONS[self._network.activation]
        loss = self._update.loss
        return Policy(
            layers=(*self._task.fixed, *(Layer.of(matrix, *bounds) for matrix in hidden), Layer.of(last)),
            dueling=self._network.dueling,
            support=loss.support.cpu().numpy() if isinstance(loss, CategoricalLoss) else None,
            names=self._task.names,
            game=self._task.game,
            first_action=self._task.first_action,
            updates=self._updates,
            noise=tuple(matrices(parameters[size:])) if with_noise else (),
        )

    def get_state(self) -> bytes:
        """Plain arrays only, so that any device can take it."""
        return pack(
            {
                "tensors": {name: tensor.cpu().numpy() for name, tensor in self._update.state.items()},
                "updates": self._updates,
                "target_copies": self._target_copies,
                "unfinished": self._unfinished,
                "rng": self._rng.bit_generator.state,
            }
        )

    def set_state(self, data: bytes) -> None:
        state = unpack(data)
        for name, tensor in self._update.state.items():
            tensor.copy_(torch.tensor(state["tensors"][name]).view_as(tensor))
        self._updates, self._target_copies = state["updates"], state["target_copies"]
        self._unfinished, self._rng.bit_generator.state = state["unfinished"], state["rng"]
