import jax
import numpy as np
import pytest

from jaxsparse.kernels.pick import by_gather, by_scatter, pick


@pytest.mark.parametrize("method", [by_gather, by_scatter])
def test_a_row_gets_back_what_it_won(method):
    index = np.int32([[0, 0, -1], [-1, 1, 1]])  # Row 1 is in both segments, and segment 2 is empty.
    winners, values = (
        np.int32([[0, 1], [2, 1], [-1, -1]]),
        np.float32([[1, 2], [4, 8], [np.nan] * 2]),
    )
    assert jax.jit(method)(values, winners, index).tolist() == [[1, 0], [0, 10], [4, 0]]


def test_the_gradient_scatters_on_a_cpu_alone():
    winners = index = np.zeros((2, 2), np.int32)
    traced = jax.jit(jax.grad(lambda x: pick(x, winners, index).sum())).trace(np.ones((2, 2)))
    texts = [traced.lower(lowering_platforms=(name,)).as_text() for name in ("cpu", "cuda")]
    assert ["stablehlo.scatter" in text for text in texts] == [True, False]
