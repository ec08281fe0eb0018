import jax
import pytest

import jaxsparse as js
from tests.helpers import assert_close, normal, primitives, random_tensor


@pytest.mark.parametrize(("policy", "searches"), [(None, 2), (js.save_maps, 1)])
def test_save_maps_spares_the_second_search(rng, policy, searches):
    x, kernel = random_tensor(rng), normal(rng, 3, 3, 3, 3, 2)

    def loss(kernel, x):
        return (js.conv(x, kernel).feats ** 2).sum()

    grad = jax.grad(jax.checkpoint(loss, policy=policy))
    assert_close(grad(kernel, x), jax.grad(loss)(kernel, x))
    assert primitives(jax.make_jaxpr(grad)(kernel, x), "jaxsparse_kernel_map") == searches
