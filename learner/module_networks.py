"""The online and target networks as torch modules, under autograd.

Only a pass that is to be differentiated runs in training mode. Every other one, like acting and the stored policy, runs
in evaluation mode: without dropout, and on a BatchNorm's running statistics.
"""

import copy
from collections.abc import Sequence

import torch
from torch import Tensor

from flappy_core.task import Task
from learner.batches import DeviceFeatures
from learner.blueprint import Blueprint
from learner.cnn import pick_cnns
from learner.devices import has_bfloat16
from learner.modules import NoisyLinear, QNetwork, as_inputs, tensors_of
from learner.networks import Networks
from learner.pictures import PictureFeatures
from learner.settings import LearnerSettings


class ModuleNetworks(Networks):
    def __init__(self, task: Task, blueprint: Blueprint, settings: LearnerSettings, device: torch.device) -> None:
        self._size, self._double = settings.batch_size, settings.double
        if cnns := pick_cnns(task, blueprint.network.cnn):
            dtype = torch.bfloat16 if settings.bfloat16 and has_bfloat16(device) else torch.float32
            self.features = PictureFeatures(task, cnns, device, dtype)
        else:
            self.features = None if blueprint.make_encoder else DeviceFeatures(task.features, device)
        self.training = online = QNetwork(task, blueprint).to(device)
        self.frozen = copy.deepcopy(online).eval()
        trained = {name: tensor for name, tensor in online.named_parameters() if tensor.requires_grad}
        self._shapes = {name: tensor.shape for name, tensor in trained.items()}
        self.online, self.target = self._flatten(online, device), self._flatten(self.frozen, device)
        self.frozen.requires_grad_(False)
        self.gradient = torch.zeros_like(self.online)
        for name, view in self.named(self.gradient).items():
            trained[name].grad = view
        self.online_buffers, self.target_buffers = (
            {name: tensor.detach() for name, tensor in tensors_of(module).items() if name not in trained}
            for module in (online, self.frozen)
        )
        # Switching modes is slow, so evaluation has an encoder of its own over the same tensors.
        shared = [*tensors_of(online).values(), *(part for part in online.children() if part is not online.encoder)]
        self.evaluating = copy.deepcopy(online, {id(part): part for part in shared}).eval()
        online.train()
        self.encoders = [net.encoder for net in (online, self.evaluating, self.frozen) if net.encoder is not None]
        self._buffers = [(part, *item) for part in online.modules() for item in part.named_buffers(recurse=False)]
        self._noisy = [part for net in (online, self.frozen) for part in net.modules() if isinstance(part, NoisyLinear)]
        self._outputs: Tensor | None = None

    def _flatten(self, module: QNetwork, device: torch.device) -> Tensor:
        parameters = dict(module.named_parameters())
        flat = torch.empty(sum(shape.numel() for shape in self._shapes.values()), device=device)
        for name, view in self.named(flat).items():
            parameters[name].data = view.copy_(parameters[name].detach())
        return flat

    def named(self, parameters: Tensor) -> dict[str, Tensor]:
        parts = parameters.split([shape.numel() for shape in self._shapes.values()])
        return {name: part.view(shape) for part, (name, shape) in zip(parts, self._shapes.items(), strict=True)}

    def prepare(self, columns: Sequence[Tensor]) -> list[Tensor]:
        return list(columns) if self.features is None else self.features.inputs(columns)

    def run(self, module: QNetwork, inputs: Sequence[Tensor]) -> Tensor:
        """One of the three modules, on a part of one prepared batch."""
        return module(*(as_inputs(inputs) if self.features is None else inputs))

    def resample_noise(self) -> None:
        for layer in self._noisy:
            layer.resample()

    def _halves(self, inputs: Sequence[Tensor]) -> tuple[Sequence[Tensor], Sequence[Tensor]]:
        return [x[: self._size] for x in inputs], [x[self._size :] for x in inputs]

    def forward(self, inputs: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
        self.resample_noise()
        now, later = self._halves(inputs)
        target = self.run(self.frozen, later)
        choosing = self.run(self.evaluating, later) if self._double else None
        with torch.enable_grad():
            self._outputs = self.run(self.training, now)
        return self._outputs.detach() if choosing is None else torch.cat([self._outputs, choosing], dim=1), target

    def backward(self, gradient: Tensor) -> None:
        assert self._outputs is not None
        self.differentiate(self._outputs, gradient)
        self._outputs = None

    def differentiate(self, result: Tensor, gradient: Tensor | None = None) -> None:
        self.gradient.zero_()
        result.backward(gradient)
        for module, name, tensor in self._buffers:  # a module may assign a new tensor in place of changing its own
            if (latest := getattr(module, name)) is not tensor:
                setattr(module, name, tensor.copy_(latest.detach()))
