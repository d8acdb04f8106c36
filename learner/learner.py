"""The learner: trains on rounds of batches from the shards, and gives back priorities and versioned weights."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor

from flappy_core.codec import pack, unpack
from flappy_core.errors import DivergedError, InputError
from flappy_core.messages import ACTION, DISCOUNT, RETURN, LearnReport, Priorities, Progress, Sample
from flappy_core.policy import Layer, Policy
from flappy_core.task import Task
from learner.heads import Batch, CategoricalLoss
from learner.layout import ACTIVATIONS, Layout
from learner.network import initial_parameters, split_matrices
from learner.settings import LearnerSettings, NetworkSettings
from learner.update import Rates, Update, learning_rate, schedule


def pick_device(wanted: str) -> torch.device:
    if wanted == "cuda" and not torch.cuda.is_available():
        raise InputError("--device cuda was given, but torch finds no CUDA GPU. Use --device cpu or auto.")
    return torch.device("cuda" if wanted != "cpu" and torch.cuda.is_available() else "cpu")


def importance_weights(probabilities: Tensor, beta: float) -> Tensor:
    """(N * P) ** -beta over its largest value, in which N cancels."""
    return (probabilities.min() / probabilities) ** beta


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
        self._task, self._network, self._settings, self._beta = task, network, settings, beta
        self.device = pick_device(device)
        self._rng = np.random.default_rng(seed)
        self._layout = Layout(task, network)
        generator = torch.Generator().manual_seed(int(self._rng.integers(2**63)))
        parameters = initial_parameters(self._layout, network, generator).to(self.device)
        self._update = Update(task, self._layout, network, settings, parameters)
        self._fixed = [[torch.tensor(array, device=self.device) for array in layer.arrays] for layer in task.fixed]
        self._updates = self._target_copies = 0
        self._unfinished: dict[str, Any] | None = None  # a round that a budget cut short
        self._idle_since: float | None = None

    def train(self, limit: int, progress: Progress, *messages: bytes) -> tuple[LearnReport, bytes, *tuple[bytes, ...]]:
        """Make up to `limit` updates from one sample a shard, or with none go on with the round that was cut short.

        Gives the new weights and, once the round is complete, each sample's priorities.
        """
        clock = [self._idle_since or time.perf_counter(), time.perf_counter()]
        if messages:
            self._unfinished = {"messages": messages, "errors": np.empty((0, self._settings.batch_size), np.float32)}
        assert self._unfinished is not None
        samples = [Sample.unpack(message) for message in self._unfinished["messages"]]
        first = len(self._unfinished["errors"])
        with self._torch_settings():
            self._copy_target_by_episodes(progress.episodes)
            batches = Batch(*(field[first : first + limit] for field in self._prepare(samples)))
            clock.append(time.perf_counter())
            errors, values = self._run(batches)
            loss = float((self._update.loss.losses(errors) * batches.weights).sum(1).mean())
            if not (np.isfinite(loss) and bool(self._update.state["online"].isfinite().all())):
                raise DivergedError(
                    f"the loss is no longer finite at update {self._updates:,}. Lower learner.learning_rate."
                )
            clock.append(time.perf_counter())
            self._unfinished["errors"] = np.concatenate([self._unfinished["errors"], errors.abs().cpu().numpy()])
        weights, priorities = self.weights(), self._priorities(samples)
        self._idle_since = time.perf_counter()
        spans = np.diff([*clock, self._idle_since]).tolist()
        seconds = dict(zip(("waiting", "preparing", "updating", "sending"), spans, strict=True))
        rate = float(learning_rate(self._settings, np.array(self._updates)))
        return LearnReport(len(errors), self._updates, loss, float(values.mean()), rate, seconds), weights, *priorities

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

    def _prepare(self, samples: Sequence[Sample]) -> Batch:
        """Every batch of the round at once: each field gains a first axis."""
        rows, probabilities = (
            torch.from_numpy(np.concatenate([getattr(sample, name) for sample in samples], axis=1)).to(self.device)
            for name in ("rows", "probabilities")
        )
        count, size, _ = rows.shape
        columns = rows.transpose(1, 2)
        inputs = self._task.observation_size
        features = torch.cat([columns[:, :inputs], columns[:, inputs : 2 * inputs]], dim=2)
        for matrix, low, high in self._fixed:
            features = matrix[:, :-1].expand(count, -1, -1).bmm(features).add_(matrix[:, -1:])
            features.clamp_(low[:, None], high[:, None])
        features = torch.nn.functional.pad(features, (0, 0, 0, 1), value=1)
        actions = torch.arange(self._task.actions, device=self.device)
        taken = (columns[:, ACTION, None].contiguous() == actions[:, None]).float()
        weights = importance_weights(probabilities, self._beta) / size
        return Batch(features, taken, columns[:, RETURN].contiguous(), columns[:, DISCOUNT].contiguous(), weights)

    def _run(self, batches: Batch) -> tuple[Tensor, Tensor]:
        """One update for each batch. Gives their errors and Q-values, (batches, batch size)."""
        count = len(batches.returns)
        rates = torch.from_numpy(schedule(self._settings, self._updates, count)).to(self.device)
        errors, values = [], []
        for batch, rate in zip(zip(*batches, strict=True), zip(*rates, strict=True), strict=True):
            fit = self._update(Batch(*batch), Rates(*rate), self._draw_noise())
            errors.append(fit.errors)
            values.append(fit.values)
        self._updates += count
        return torch.stack(errors), torch.stack(values)

    def _draw_noise(self) -> Tensor | None:
        if not self._network.noise:
            return None
        return torch.from_numpy(self._rng.standard_normal((2, self._layout.size), np.float32)).to(self.device)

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
