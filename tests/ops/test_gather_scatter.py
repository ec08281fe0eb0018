import jax
import numpy as np
import pytest

import jaxsparse as js
from tests import oracle
from tests.helpers import assert_close, normal


@pytest.mark.parametrize("reduce", ["sum", "mean", "max"])
@pytest.mark.parametrize("trailing", [(), (3,), (2, 3)])
def test_scatter(backend, rng, reduce, trailing):
    rows, index = normal(rng, 50, *trailing) - 2, rng.integers(-3, 23, 50)
    rows[(index < 0) | (index >= 20)] = np.nan
    assert_close(js.scatter(rows, index, 20, reduce), oracle.scatter(rows, index, 20, reduce))


def test_gather_gives_zero_outside_the_array(backend):
    index = np.array([[2, -1], [3, 2**32]])
    assert js.gather(np.float32([1, 2, 4]), index).tolist() == [[4, 0], [0, 0]]


def test_integers_stay_exact(backend):
    rows = np.int32([2**24 + 1, 2, -5])
    assert js.gather(rows, [0, 7]).tolist() == [2**24 + 1, 0]
    assert js.scatter(rows, [0, 0, 1], 3).tolist() == [2**24 + 3, -5, 0]
    assert js.scatter(rows, [0, 0, 1], 3, "max").tolist() == [2**24 + 1, -5, 0]
    assert js.scatter(rows, [-1, 1, 1], 2, "mean").tolist() == [0, -1.5]
    assert js.scatter(np.uint8([200, 200]), [0, 0], 1).tolist() == [400]
    assert js.scatter(rows > 0, [0, 0, 1], 2).tolist() == [2, 0]


def test_the_first_maximum_takes_the_gradient(backend):
    rows, index = np.float32([[3, 1], [3, 2], [np.nan, np.nan]]), [0, 0, -1]
    grad = jax.grad(lambda rows: js.scatter(rows, index, 2, "max").sum())(rows)
    assert grad.tolist() == [[1, 0], [0, 1], [0, 0]]


def test_bad_arguments():
    for call, message in [
        (lambda: js.gather(np.ones(3), [0.0]), "integers"),
        (lambda: js.gather(1.0, [0]), "one axis"),
        (lambda: js.scatter(np.ones(3), [0, 1], 2), "one for each row"),
        (lambda: js.scatter(np.ones(1), [0], -1), "size"),
        (lambda: js.scatter(np.ones(1), [0], 1, "min"), "reduce"),
    ]:
        with pytest.raises(js.SparseError, match=message):
            call()
