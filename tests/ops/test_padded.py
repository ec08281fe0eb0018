import jax
import numpy as np
import pytest

import jaxsparse as js
from tests.helpers import random_field, random_tensor


@pytest.mark.parametrize("make", [random_tensor, random_field])
def test_samples_side_by_side_and_back(rng, make):
    x = make(rng)
    padded = jax.jit(js.to_padded, static_argnames="rows")(x, rows=40)
    for sample, (feats, places) in enumerate(x.unbatch()):
        spare = (0, 40 - len(feats)), (0, 0)
        np.testing.assert_array_equal(padded.feats[sample], np.pad(feats, spare))
        np.testing.assert_array_equal(padded.places[sample], np.pad(places, spare))
        rows = padded.index[sample][padded.mask[sample]]
        np.testing.assert_array_equal(rows, np.flatnonzero(x.batch == sample))
    poisoned = np.where(padded.mask[..., None], padded.feats, np.nan)
    np.testing.assert_array_equal(js.from_padded(poisoned, x).feats, x.feats)


def test_a_sample_with_too_many_rows_is_a_fault():
    x = js.SparseTensor(np.ones((4, 1)), [[1, 0], [0, 0], [1, 1], [1, 2]])
    assert js.to_padded(x).mask.sum(axis=1).tolist() == [1, 3]
    for cramped in (
        lambda x: js.to_padded(x, rows=2),
        lambda x: js.from_padded(np.ones((2, 2, 1)), x),
    ):
        with pytest.raises(js.CapacityError, match="rows=3"):
            cramped(x)
        result = jax.jit(cramped)(x)
        assert np.isnan(result.feats).all()
        with pytest.raises(js.CapacityError, match="rows=3"):
            js.check(result)
    with pytest.raises(js.SparseError, match=r"\[2, rows, C\]"):
        js.from_padded(np.ones((4, 1)), x)
