import jax
import numpy as np
import pytest

from jaxsparse.kernels.barrier import barrier
from tests.devices import DEVICE
from tests.helpers import custom_calls, normal

pytestmark = pytest.mark.skipif(DEVICE != "cpu", reason="has no CUDA handler")


@pytest.mark.parametrize("shape", [(0, 3), (), (5, 3)])
def test_it_changes_neither_its_operand_nor_the_gradient(rng, backend, shape):
    x = jax.numpy.asarray(normal(rng, *shape))
    np.testing.assert_array_equal(jax.jit(lambda x: 2 * barrier(x) + x)(x), 3 * x)
    np.testing.assert_array_equal(jax.grad(lambda x: (barrier(x) ** 2).sum())(x), 2 * x)


def test_xla_keeps_it_in_both_directions():
    gradient = jax.jit(jax.grad(lambda x: (barrier(x + 1) ** 3).sum()))
    assert custom_calls(gradient.lower(np.ones(4, np.float32)).compile(), "barrier") == 2
