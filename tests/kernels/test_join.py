import jax
import numpy as np
import pytest

from jaxsparse.kernels.join import join
from tests.devices import DEVICE
from tests.helpers import normal, with_nan_padding

pytestmark = pytest.mark.skipif(DEVICE == "emulator", reason="has no CUDA handler")


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize(("rows", "widths"), [(0, [2, 3]), (7, [5]), (3000, [24, 0, 1, 8])])
def test_values_and_gradients(rng, backend, dtype, rows, widths):
    mask = rng.random(rows) < 0.8
    parts = [with_nan_padding(normal(rng, rows, w, dtype=dtype), mask) for w in widths]
    grad = with_nan_padding(normal(rng, rows, sum(widths), dtype=dtype), mask)
    out, pullback = jax.vjp(lambda parts: join(parts, mask, np.False_), parts)
    for got, expected in (out, np.hstack(parts)), (np.hstack(pullback(grad)[0]), grad):
        np.testing.assert_array_equal(got, np.where(mask[:, None], expected.astype("f4"), 0))
    assert np.isnan(np.asarray(join(parts, mask, np.True_), np.float32)).all()
