from functools import partial

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete
from torch.nn import functional

from flappy_core.pictures import Layout
from learner.blueprint import Blueprint
from learner.cnn import Cnn, pick_cnns
from learner.module_networks import ModuleNetworks
from learner.modules import QNetwork, tensors_of
from learner.pictures import PictureFeatures, fold
from learner.scaling import ObservationScaler
from learner.settings import LearnerSettings, NetworkSettings
from learner.shapes import weight_shapes
from learner.sparse import SparseBatch
from learner.sparse_networks import SparseNetworks
from tests.flappy_games.gym.toys import Noise
from tests.support import a_game


def test_a_convolution_over_patches_is_a_larger_one_with_a_stride():
    pictures, kernels = torch.randint(256, (2, 3, 20, 28), dtype=torch.uint8), torch.randn(5, 3, 8, 8).double()
    folded = fold(pictures, Cnn(Layout(3, 20, 28, 1), 4, ())).permute(0, 3, 1, 2)
    found = functional.conv2d(folded.double(), functional.pixel_unshuffle(kernels, 4))
    torch.testing.assert_close(found, functional.conv2d(pictures.double(), kernels, stride=4))


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-5), (torch.bfloat16, 0.03)])
def test_the_learners_short_cut_gives_what_the_features_do(dtype, tolerance):
    parts = {
        "colour": Box(0, 255, (45, 38, 3), np.uint8),
        "grid": Box(0, 1, (9, 9, 2), np.bool_),
        "height": Box(5000, 5001, (2, 21, 8), np.float32),
        "gear": Discrete(3),
    }
    game, network = a_game(env=partial(Noise, Dict(parts))), NetworkSettings(cnn="auto", layer_norm=True)
    task, observations = game.task(), game.examples()
    (scaler := ObservationScaler(task.spec, task.features, task.pictures)).observe(observations, 1)
    (features := PictureFeatures(task, pick_cnns(task, "auto"), torch.device("cpu"), dtype)).load(scaler.features)
    torch.manual_seed(0)
    module = QNetwork(task, Blueprint(network))
    assert {name: tensor.shape for name, tensor in tensors_of(module).items()} == weight_shapes(task, network)
    inputs = features.inputs([torch.tensor(column.copy())[None] for column in task.spec.split(observations)])
    expected = module(torch.tensor(scaler.features(task.spec, observations)))
    assert {x.dtype for x in inputs} == {dtype} and expected.std(1).min() > 3 * tolerance
    torch.testing.assert_close(module(*(x[0] for x in inputs)), expected, atol=tolerance, rtol=0)


def scenes(space, count, rng):
    """A background with a few small things on it. The first scene has none."""
    background = space.sample()
    found = np.repeat(background[None], count, 0)
    for scene in found[1:]:
        for place in rng.integers(scene.size, size=rng.integers(8)):
            scene.flat[place] = not scene.flat[place] if space.dtype == bool else rng.integers(256)
    return found


SCREENS = {
    "colour, with sides to pad": ({"screen": Box(0, 255, (45, 38, 3), np.uint8)}, {}),
    "a grid": ({"grid": Box(0, 1, (10, 10, 7), np.bool_)}, {"activation": "hardtanh", "layers": (16, 5)}),
    "Nature's": ({"frames": Box(0, 255, (2, 44, 40), np.uint8)}, {"cnn": "nature", "activation": "relu6"}),
    "two and a number": (
        {"a": Box(0, 255, (2, 21, 9), np.uint8), "b": Box(0, 1, (9, 9, 2), np.bool_), "gear": Discrete(3)},
        {"noise": 0.5, "split_streams": True},
    ),
}


@pytest.mark.parametrize("busy", [False, True])
@pytest.mark.parametrize(("parts", "network"), SCREENS.values(), ids=SCREENS)
def test_skipping_the_background_changes_no_output_and_no_gradient(parts, network, busy):
    space, rng, settings = Dict(parts, seed=0), np.random.default_rng(0), LearnerSettings(batch_size=21)
    task = a_game(env=partial(Noise, space)).task()
    blueprint = Blueprint(NetworkSettings(**{"cnn": "auto", "layers": (32,), "layer_norm": True} | network))
    assert blueprint.skips_background(task, settings)
    columns = [scenes(part, 42, rng) if part.shape else rng.integers(3, size=42) for part in space.values()]
    if busy:
        columns[0][1:] = [space[next(iter(space))].sample() for _ in range(41)]
    observations = np.zeros(42, task.spec.dtype)
    for view, column in zip(task.spec.split(observations), columns, strict=True):
        view[:] = column
    (scaler := ObservationScaler(task.spec, task.features, task.pictures)).observe(observations, 1)
    results = []
    for kind in (ModuleNetworks, SparseNetworks):
        torch.manual_seed(0)
        networks = kind(task, blueprint, settings.model_copy(update={"bfloat16": False}), torch.device("cpu"))
        networks.features.load(scaler.features)
        networks.target.mul_(0.9)
        inputs = [x[0] for x in networks.prepare([torch.tensor(column)[None] for column in columns])]
        with torch.no_grad():
            online, target = networks.forward(inputs)
            networks.backward(torch.randn_like(target))
        results.append({"online": online, "target": target} | networks.named(networks.gradient))
    assert isinstance(inputs[0][1], SparseBatch) != busy
    for name, expected in results[0].items():
        largest = expected.abs().max()
        assert largest > 0
        torch.testing.assert_close(results[1][name], expected, atol=1e-4 * largest, rtol=0, msg=name)


@pytest.mark.parametrize("busy", [False, True])
def test_busy_pictures_train_in_bfloat16_where_the_hardware_has_it(monkeypatch, busy):
    monkeypatch.setattr("learner.module_networks.has_bfloat16", lambda _: True)
    space = Box(0, 255, (2, 40, 40), np.uint8, seed=0)
    task, blueprint = a_game(env=partial(Noise, space)).task(), Blueprint(NetworkSettings(cnn="auto"))
    networks = SparseNetworks(task, blueprint, LearnerSettings(batch_size=8), torch.device("cpu"))
    pictures = np.array([space.sample() for _ in range(16)]) if busy else scenes(space, 16, np.random.default_rng(0))
    inputs = [x[0] for x in networks.prepare([torch.tensor(pictures)[None]])]
    assert inputs[0][1].dtype == torch.bfloat16 if busy else isinstance(inputs[0][1], SparseBatch)
    networks.backward(torch.ones_like(networks.forward(inputs)[1]))
    assert networks.named(networks.gradient)["pictures.0.0.weight"].any()
