import jax
import numpy as np
import pytest
from flax import nnx

import jaxsparse as js
from jaxsparse.tensor.fault import overflow_fault
from tests.helpers import assert_trees_close, normal
from tests.interop.test_networks import fcnn


def test_empty_samples_and_faults_stay_out_of_the_statistics(rng):
    xyz, batch = 9 * normal(rng, 90, 3), np.arange(90) % 3

    @jax.jit
    def run(model, points):
        model = nnx.clone(model)
        return model(points), nnx.state(model, nnx.BatchStat)

    model = fcnn()
    model.dropout.rate = 0
    logits, statistics = run(model, js.TensorField(xyz, xyz, batch))
    points = js.TensorField(xyz, xyz, batch, 4)
    padded, same = run(model, points)
    assert_trees_close((padded[:3], same), (logits, statistics), 1e-4)
    assert not padded[3].any()

    faulty = points.with_fault(overflow_fault(2, 1, (1,)))
    logits, after = run(model, faulty)
    assert np.isnan(logits).all()
    assert_trees_close(after, nnx.state(model, nnx.BatchStat), 0)


def test_bad_arguments():
    with pytest.raises(js.SparseError, match="five widths"):
        js.models.FCNN(3, 5, channels=(4, 4), rngs=nnx.Rngs(0))
    with pytest.raises(js.SparseError, match="'A', 'B', 'D'"):
        js.models.MinkUNet18(3, 5, variant="C", rngs=nnx.Rngs(0))
