import numpy as np
import pytest

import jaxsparse as js
from jaxsparse import interop
from tests.helpers import normal


def test_which_axis_runs_fastest():
    stored = np.arange(6).reshape(6, 1, 1)
    assert interop.minkowski_kernel(stored, (2, 3))[..., 0, 0].tolist() == [[0, 2, 4], [1, 3, 5]]
    assert interop.torchsparse_kernel(stored, (2, 3))[..., 0, 0].tolist() == [[0, 1, 2], [3, 4, 5]]
    assert interop.torchsparse_kernel(np.arange(27).reshape(27, 1, 1), 3)[1, 0, 0].item() == 1
    assert interop.minkowski_kernel(np.ones((4, 5)), 1).shape == (1, 1, 1, 4, 5)
    with pytest.raises(js.SparseError, match=r"\[27, Cin, Cout\]"):
        interop.minkowski_kernel(np.ones((27, 5)), 3)


def test_the_layouts_of_spconv(rng):
    kernel = normal(rng, 3, 2, 4, 5)
    for layout, order in (("OSI", (3, 0, 1, 2)), ("SIO", (0, 1, 2, 3)), ("SOI", (0, 1, 3, 2))):
        converted = interop.spconv_kernel(kernel.transpose(order), layout=layout)
        np.testing.assert_array_equal(converted, kernel)
    pointwise = np.arange(6).reshape(3, 1, 2)
    assert interop.spconv_kernel(pointwise).tolist() == [[[0, 1, 2], [3, 4, 5]]]
    assert interop.spconv_kernel(pointwise, strides=2).tolist() == [[[0, 2, 4], [1, 3, 5]]]
