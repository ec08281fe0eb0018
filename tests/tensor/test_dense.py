import jax
import numpy as np
import pytest

import jaxsparse as js
from tests.helpers import normal, random_tensor


@pytest.mark.parametrize("value", [0, 7])
def test_an_array_comes_back_unchanged(value):
    array = np.zeros((1, 3, 5, 1), np.float32)
    array[0, 1, 2] = value
    x = js.SparseTensor.from_dense(array)
    assert x.coords[x.mask].tolist() == [[0, 1, 2]][:value]
    np.testing.assert_array_equal(x.dense((3, 5)), array)


def test_values_and_gradients_with_padding_and_an_origin(rng):
    x, grad = random_tensor(rng, side=4), normal(rng, 2, 4, 4, 4, 3)
    where = tuple((np.asarray(x.coords)[x.mask] + [0, 2, 2, 2]).T)
    expected = np.zeros_like(grad)
    expected[where] = x.feats[x.mask]
    array, back = jax.vjp(jax.jit(lambda f: x.replace(feats=f).dense(4, origin=-2)), x.feats)
    np.testing.assert_array_equal(array, expected)
    np.testing.assert_array_equal(back(grad)[0][x.mask], grad[where])
    again = jax.jit(lambda a: js.SparseTensor.from_dense(a, 60).dense(4))(array)
    np.testing.assert_array_equal(again, expected)


@pytest.mark.parametrize("cell", [-1, 3])
def test_a_voxel_outside_is_a_fault(cell):
    x = js.SparseTensor([[1.0]], [[0, cell]])
    with pytest.raises(js.SparseError, match=rf"voxel \[{cell}\] lies outside"):
        x.dense(3)
    assert np.isnan(jax.jit(lambda x: x.dense(3))(x)).all()


def test_too_few_rows_and_too_few_axes():
    with pytest.raises(js.CapacityError, match="need 6 rows"):
        js.SparseTensor.from_dense(np.ones((2, 3, 1)), capacity=5)
    with pytest.raises(js.SparseError, match="batch"):
        js.SparseTensor.from_dense(np.ones((2, 3)))
