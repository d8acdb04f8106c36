import numpy as np
import pytest

from flappy_core.pictures import Picture, shrunk
from flappy_core.resizing import resize
from flappy_core.spec import Column, ObservationSpec


@pytest.mark.parametrize("dtype", ["|u1", "|b1", "<f4", "<f8", "<i2"])
@pytest.mark.parametrize(
    ("shape", "last"), [((21, 13), 0), ((5, 13), 0), ((2, 21, 8), 0), ((7, 30, 3), 1), ((2, 9, 9, 3), 1)]
)
def test_a_new_pixel_is_the_mean_of_the_area_that_it_covers(dtype, shape, last):
    raw = ObservationSpec((Column((), shape, dtype),))
    small = shrunk(raw, [Picture(0, bool(last))], 8)
    pictures = np.random.default_rng(0).integers(2 if dtype == "|b1" else 256, size=(3, *shape)).astype(dtype)
    expected = pictures * (255.0 if dtype == "|b1" else 1.0)
    for axis, (old, new) in enumerate(zip(shape, small.columns[0].shape, strict=True), 1):
        fine = expected.repeat(new, axis)
        expected = fine.reshape(*fine.shape[:axis], new, old, *fine.shape[axis + 1 :]).mean(axis + 1)
    found = resize(raw, small, pictures)
    assert max(found.shape[1:]) == 8
    assert np.abs(found - expected).max() <= (0.5 + 1e-9 if found.dtype == np.uint8 else 1e-4)
