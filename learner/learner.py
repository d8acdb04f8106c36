"""The learner: trains on rounds of batches from the shards, and gives back priorities and versioned weights."""

import copy
import time
from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from flappy_core.codec import pack, unpack
from flappy_core.compression import decompress
from flappy_core.messages import LearnReport, Progress, Sample
from flappy_core.roles import LearnerRole, Trained
from flappy_core.task import Task
from flappy_core.transitions import as_records
from learner.batches import Batch, Feeder
from learner.blueprint import Blueprint
from learner.compiled.mlp import CompiledNetworks
from learner.cuda_graph import CaptureError, Stepper, checked_graph, step_eagerly
from learner.devices import device_name, pick_device, seeded, to_host, waiter
from learner.heads import Head
from learner.losses import Fit, pick_loss
from learner.module_networks import ModuleNetworks
from learner.networks import Networks
from learner.objectives import BuiltInObjective, Objective, UsersObjective
from learner.rounds import BegunRound
from learner.scaling import ObservationScaler, ReturnScaler, rescale_outputs
from learner.settings import LearnerSettings
from learner.shapes import Weights
from learner.update import Update, learning_rate, schedule

_MEASURED_BATCHES = 2  # of each round, for the running statistics
_PICTURE_STRIDE = 8  # within those, where each transition has thousands of values


def _build(
    task: Task, blueprint: Blueprint, settings: LearnerSettings, units: ReturnScaler, device: torch.device
) -> tuple[Networks, Objective]:
    head = Head(blueprint.network, task.actions, device)
    networks: Networks
    if blueprint.compiled:
        networks = CompiledNetworks(task, blueprint.network, settings, device)
    elif device.type == "cpu" and blueprint.skips_background(task, settings):
        from learner.sparse_networks import SparseNetworks

        networks = SparseNetworks(task, blueprint, settings, device)
    else:
        networks = ModuleNetworks(task, blueprint, settings, device)
        if blueprint.loss:
            return networks, UsersObjective(networks, head, task.spec, units, blueprint.loss)
    return networks, BuiltInObjective(networks, head, pick_loss(settings, blueprint.network, head))


class Learner(LearnerRole):
    def __init__(
        self,
        task: Task,
        blueprint: Blueprint,
        settings: LearnerSettings,
        *,
        beta: float,
        device: str,
        seed: np.random.SeedSequence,
    ) -> None:
        self._task, self._blueprint, self._settings = task, blueprint, settings
        self._notices: list[str] = []
        self.device = pick_device(device, self._notices.append)
        self._device_name = device_name(self.device)
        self._rng = np.random.default_rng(seed)
        self._observations, self._returns = ObservationScaler(task.spec, task.features, task.pictures), ReturnScaler()
        with seeded(int(self._rng.integers(2**63)), self.device):
            self._networks, self._objective = _build(task, blueprint, settings, self._returns, self.device)
        self._update = Update(self._networks, self._objective, settings)
        for part in ("online", "target", "average"):
            self._load(part, blueprint.initial)
        self._feeder = Feeder(task, settings, beta, self.device, self._objective.prepare)
        self._last_values = np.zeros(settings.batch_size, np.float32)
        self._captures = self.device.type == "cuda" and settings.cuda_graph
        self._stepper: Stepper | None = None
        self._updates = self._target_copies = 0
        self._unfinished: dict[str, Any] | None = None  # a round that a budget cut short
        self._begun: deque[BegunRound] = deque()
        self._seconds: dict[str, float] = defaultdict(float)
        self._mark: float | None = None

    def train(self, limit: int, progress: Progress, *messages: bytes) -> Trained:
        self.begin_round(limit, progress, *messages)
        return self.finish_round()

    def begin_round(self, limit: int, progress: Progress, *messages: bytes) -> None:
        self._spent("waiting")
        fresh: dict[str, Any] = {"messages": messages, "errors": np.empty((0, self._settings.batch_size), np.float32)}
        round_, self._unfinished = fresh if any(messages) else self._unfinished, None
        assert round_ is not None
        samples = [Sample.unpack(message) for message in round_["messages"]]
        first, parts = len(round_["errors"]), []
        with self._torch_settings():
            chunks = self._feeder.chunks(samples, first, first + limit)
            self._copy_target_by_episodes(progress.episodes)
            if not first:
                self._follow_scales(samples)
            for batches in chunks:
                self._spent("preparing")
                parts.append((self._learn(batches), batches.weights))
                self._spent("updating")
            fits, shares = (torch.cat(field) for field in zip(*parts, strict=True))
            fit = Fit(*fits.unbind(1))
            self._last_values = to_host(fit.values[-1]).numpy()
            begun = BegunRound(
                round_["messages"],
                samples,
                round_["errors"],
                self._updates,
                errors=to_host(fit.errors.abs() * self._returns.scale),
                metrics={name: to_host(value) for name, value in self._measure(fit, shares).items()},
                weights_sum=to_host(self._networks.online.sum()),
                weights=self._packer("online", with_noise=True),
                arrival=waiter(self.device),
            )
        self._begun.append(begun)
        self._spent("updating")

    def finish_round(self, *_: bytes) -> Trained:
        self._spent("waiting")
        (begun := self._begun.popleft()).wait()
        self._spent("updating")
        if not begun.is_complete:
            self._unfinished = {"messages": begun.messages, "errors": begun.all_errors}
        weights, priorities = begun.weights(), begun.priorities()
        self._spent("sending")
        metrics = {name: float(value) for name, value in begun.metrics.items()}
        rate = float(learning_rate(self._settings, np.array(begun.version)))
        seconds, notices = dict(self._seconds), tuple(self._notices)
        self._seconds, self._notices = defaultdict(float), []
        report = LearnReport(len(begun.errors), begun.version, rate, metrics, seconds, self._device_name, notices)
        return report, weights, *priorities

    def _measure(self, fit: Fit, shares: Tensor) -> dict[str, Tensor]:
        """The learner's metrics, from a round's (batches, size) fits and importance weights."""
        return {
            "loss": (self._objective.losses(fit.residuals) * shares).sum(1).mean(),
            "mean_q": fit.values.mean() * self._returns.scale + self._returns.shift,
            "gradient_norm": self._networks.gradient.norm(),
        }

    def _spent(self, activity: str) -> None:
        now = time.perf_counter()
        self._seconds[activity] += now - (self._mark or now)
        self._mark = now

    def _wait_for_rounds(self) -> None:
        for begun in self._begun:
            begun.wait()

    def _follow_scales(self, samples: Sequence[Sample]) -> None:
        """Before each round."""
        settings, features, updates = self._settings, self._networks.features, len(samples[0].keys)
        scales_returns = settings.scale_returns and self._blueprint.network.atoms == 1
        if not (settings.scale_observations or scales_returns):
            return
        rows = np.concatenate([sample.rows[:_MEASURED_BATCHES] for sample in samples], axis=1)
        rows = decompress(rows[:, :: _PICTURE_STRIDE if self._task.pictures else 1], self._task.record.itemsize)
        records = as_records(rows, self._task.record).ravel()
        if settings.scale_observations and features:
            both = np.concatenate([records["observation"], records["next_observation"]])
            self._observations.observe(both, updates)
            features.load(self._observations.features)
        if scales_returns and (self._returns.started or records["return"].any()):
            self._wait_for_rounds()  # for their last values
            # Weights that have never met a reward mean nothing, so there is nothing to keep.
            meaningful = self._returns.started or bool(self._blueprint.initial)
            change = self._returns.observe(
                self._last_values * meaningful, records["return"], records["discount"], updates
            )
            for part in ("online", "target", "average") if meaningful else ():
                rescale_outputs(self._update.named(part), self._blueprint.network, *change)

    @contextmanager
    def _torch_settings(self) -> Iterator[None]:
        """These belong to the process, which under --serial is the user's."""
        threads = torch.get_num_threads()
        torch.set_num_threads(self._settings.threads)
        torch.set_flush_denormal(True)  # Adam's moments of dead units decay into denormals, which are very slow
        try:
            compiled = self._blueprint.compiled
            with (
                torch.inference_mode() if compiled else torch.no_grad(),
                nullcontext() if compiled else seeded(0, self.device),
            ):
                yield
        finally:
            torch.set_flush_denormal(False)
            torch.set_num_threads(threads)

    def _copy_target_by_episodes(self, episodes: int) -> None:
        settings = self._settings
        due = episodes // settings.target_period
        if settings.target_update == "hard" and settings.target_unit == "episodes" and due != self._target_copies:
            self._update.copy_online("target")
            self._target_copies = due

    def _learn(self, batches: Batch) -> Tensor:
        """One update for each batch of a chunk."""
        count = len(batches.returns)
        if self._returns.started and not self._blueprint.loss:
            batches = batches._replace(returns=self._returns.normalised(batches.returns, batches.discounts))
        rates = torch.from_numpy(schedule(self._settings, self._updates, count)).to(self.device, non_blocking=True)
        # Noise and dropout have a seed for each update, so where a round is cut or a run resumes changes nothing.
        seeds = [] if self._blueprint.compiled else self._rng.integers(2**63, size=count).tolist()
        self._stepper = self._stepper or self._pick_stepper(batches, rates, seeds)
        self._updates += count
        return self._stepper(batches, rates, seeds)

    def _pick_stepper(self, batches: Batch, rates: Tensor, seeds: Sequence[int]) -> Stepper:
        if self._captures:
            code = [*self._networks.encoders, *filter(None, [self._blueprint.loss])]
            try:
                return checked_graph(self._update, code, self._feeder.chunk_length, batches, rates, seeds)
            except CaptureError as error:
                self._notices.append(f"The update runs without a CUDA graph, and so more slowly: {error}")
        return partial(step_eagerly, self._update)

    def go_on_from(self, updates: int) -> bytes:
        self._updates = updates
        return self.weights()

    def weights(self) -> bytes:
        """The online network, for the actors."""
        return self._packed("online", with_noise=True)

    def policy(self) -> bytes:
        return self._packed("average", with_noise=False)

    def _packed(self, part: str, with_noise: bool) -> bytes:
        self._wait_for_rounds()
        packer = self._packer(part, with_noise)
        waiter(self.device)()
        return packer()

    def _packer(self, part: str, with_noise: bool) -> Callable[[], bytes]:
        """Starts a copy of the network as it is now. Once that has arrived, it can be packed in the game's units."""
        copies, returns, updates = self._update.named(part, to_host), copy.copy(self._returns), self._updates
        task, started = replace(self._task, features=self._observations.features), returns.started

        def packed() -> bytes:
            weights = {name: tensor.numpy() for name, tensor in copies.items()}
            if started:
                rescale_outputs(weights, self._blueprint.network, returns.scale, returns.shift)
            return self._blueprint.policy(task, weights, updates, with_noise).pack()

        return packed

    def _arrays(self, part: str) -> Weights:
        return {name: tensor.numpy() for name, tensor in self._update.named(part, Tensor.cpu).items()}

    def _load(self, part: str, arrays: Weights) -> None:
        for name, tensor in self._update.named(part).items():
            if name in arrays:
                tensor.copy_(torch.tensor(arrays[name]))

    def get_state(self) -> bytes:
        self._wait_for_rounds()
        return pack(
            {
                "tensors": {part: self._arrays(part) for part in self._update.state},
                "updates": self._updates,
                "target_copies": self._target_copies,
                "unfinished": self._unfinished,
                "rng": self._rng.bit_generator.state,
                "scales": [self._observations.get_state(), self._returns.get_state(), self._last_values],
            }
        )

    def set_state(self, data: bytes) -> None:
        state = unpack(data)
        for part, arrays in state["tensors"].items():
            self._load(part, arrays)
        self._updates, self._target_copies = state["updates"], state["target_copies"]
        self._unfinished, self._rng.bit_generator.state = state["unfinished"], state["rng"]
        if "scales" in state:
            observations, returns, self._last_values = state["scales"]
            self._observations.set_state(observations)
            self._returns.set_state(returns)
            if self._networks.features:
                self._networks.features.load(self._observations.features)
