from functools import partial

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete
from torch.nn import functional

from flappy_core.pictures import Layout
from learner.blueprint import Blueprint
from learner.cnn import Cnn, pick_cnns
from learner.modules import QNetwork, tensors_of
from learner.pictures import PictureFeatures, fold
from learner.scaling import ObservationScaler
from learner.settings import NetworkSettings
from learner.shapes import weight_shapes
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
