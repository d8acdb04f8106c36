import sys

import numpy as np
import pytest

from learner.compiled import tiles
from tests.support import ROOT, environment, run

GUARD = 777.0


def fenced(rng, rows, columns):
    """A matrix inside a larger one, whose other cells must be neither read nor written."""
    whole = np.full((rows + 8, columns + 5), GUARD, np.float32)
    whole[4:-4, 3:-2] = rng.normal(size=(rows, columns))
    return whole[4:-4, 3:-2]


def only_inside_changed(matrix):
    return np.count_nonzero(matrix.base == GUARD) == matrix.base.size - matrix.size


@pytest.mark.parametrize(("units", "inputs", "columns"), [(1, 1, 64), (3, 65, 128), (4, 3, 64), (66, 10, 192)])
def test_products_equal_numpys_and_stay_inside_their_matrices(units, inputs, columns):
    rng = np.random.default_rng(0)
    matrix, x, gradient = (fenced(rng, *shape) for shape in [(units, inputs), (inputs, columns), (units, columns)])
    forward, back, weights = (fenced(rng, *like.shape) for like in (gradient, x, matrix))
    x[0, :2] = -0.5, 1  # a unit that sits on a bound passes nothing back
    tiles.activate(matrix, x, forward, -0.5, 1)
    tiles.pass_back(matrix.T, gradient, x, back, -0.5, 1)
    tiles.correlate(gradient, x, weights)
    np.testing.assert_allclose(forward, np.clip(matrix @ x, -0.5, 1), atol=1e-4)
    np.testing.assert_allclose(back, matrix.T @ gradient * (x > -0.5) * (x < 1), atol=1e-4)
    np.testing.assert_allclose(weights, gradient @ x.T, atol=1e-4)
    assert all(map(only_inside_changed, (forward, back, weights)))


def test_clipping_does_not_hide_a_nan():
    out = np.zeros((1, 64), np.float32)
    tiles.activate(np.float32([[np.nan]]), np.ones_like(out), out, 0, 6)
    assert np.isnan(out).all()


def test_the_narrow_tiles_of_other_cpus_are_right_too(tmp_path):
    code = (
        "from llvmlite import binding; features = binding.get_host_cpu_features(); features['avx512f'] = False;"
        "binding.get_host_cpu_features = lambda: features;"
        "from flappy_core import simd; assert simd.COLUMNS == 16;"
        "from tests.learner.compiled.test_tiles import *; from tests.flappy_core.test_policy import *;"
        "test_products_equal_numpys_and_stay_inside_their_matrices(66, 10, 192);"
        "test_values_equal_plain_numpy_at_every_batch_size(65)"
    )
    run([sys.executable, "-c", code], env=environment(NUMBA_CACHE_DIR=tmp_path, PYTHONPATH=ROOT))
