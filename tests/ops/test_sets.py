import jax
import numpy as np
import pytest
from flax import nnx

import jaxsparse as js
from jaxsparse import nn
from tests.helpers import line, ones, values, xs_of


def test_prune_in_place_or_closed_up():
    x, keep = line([3, 0, 1, 2], [1, 10, 100, 1000]), np.array([True, True, False, True])
    assert js.prune(x, keep).mask.tolist() == keep.tolist()
    assert js.prune(x, keep, 5).feats.ravel().tolist() == [1, 10, 1000, 0, 0]
    with pytest.raises(js.CapacityError, match="need 3 rows"):
        js.prune(x, keep, 2)
    with pytest.raises(js.SparseError, match=r"bool \[4\]"):
        js.prune(x, np.ones(4))


def test_down_and_back_onto_a_pruned_tensor():
    skip = js.prune(line([3, 0, 1, 2], [1, 10, 100, 1000]), np.array([True, True, False, True]))
    y = js.conv_transpose(js.conv(skip, ones(2, 2, 2), 2), ones(2, 2, 2), onto=skip)
    assert (xs_of(y), values(y)) == ([3, 0, 2], [1001, 10, 1001])
    assert js.cat([y, skip]).feats.shape == (4, 2)


def test_layers_after_everything_is_pruned():
    def network(feats):
        x = js.prune(line([0, 1], [0, 0]).replace(feats=feats), np.zeros(2, bool))
        y = nn.BatchNorm(1, rngs=nnx.Rngs(0))(js.conv(x, ones(2, 2, 2), 2))
        return y.feats.sum(), y

    grad, y = jax.jit(jax.grad(network, has_aux=True))(np.ones((2, 1), np.float32))
    js.check(y)
    assert not any(a.any() for a in (y.mask, y.feats, grad))


def test_union_adds_where_voxels_coincide():
    a, b = line([1, 0], [1, 10]), line([0, 2], [100, 1000])
    assert (xs_of(js.union(a, b)), values(js.union(a, b))) == ([0, 1, 2], [110, 1, 1000])
    with pytest.raises(js.SparseError, match="strides"):
        js.union(a, line([0], [1], stride=2))
    with pytest.raises(js.SparseError, match="channels"):
        js.union(a, js.cat([b, b]))


def test_lookup(backend):
    x = js.SparseTensor(np.ones((3, 1)), [[1, 5], [-1, 7], [0, -5]])
    asked = [[[0, -5], [1, 5], [1, 5], [0, 5]], [[-1, 7], [9, 5], [0, 2**40], [0, -(2**40)]]]
    assert js.lookup(x, asked).tolist() == [[2, 0, 0, -1], [-1] * 4]
    with pytest.raises(js.SparseError, match="batch index first"):
        js.lookup(x, [[5]])
