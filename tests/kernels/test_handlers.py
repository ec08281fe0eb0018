"""The handlers, called without the Python side's checks, refuse what would be a bad access."""

import jax
import numpy as np
import pytest

from jaxsparse.kernels import native
from tests.devices import DEVICE

pytestmark = pytest.mark.skipif(DEVICE != "cpu", reason="tests/cuda has those of the CUDA handlers")


def ints(*shape, value=0):
    return np.full(shape, value, np.int32)


def floats(*shape):
    return np.zeros(shape, np.float32)


NO, PLAIN = np.bool_(False), {"transposed": False, "mirrored": False, "groups": 1}
WINDOW = {name: np.int64([1]) for name in ("shape", "strides", "dilation", "padding")}
TWO = ints(2, 2), np.int32([0, 1])
MASK = np.ones((3, 1), bool)
GROUPED = [floats(3, 6), floats(1, 1, 4), ints(1, 3), NO]
AFFINE = [floats(3, 2), floats(1, 2, 4), ints(1, 3), NO, floats(2, 4), floats(4), MASK]

ONE_HEAD, PLACES = {"heads": 1}, [floats(2, 2, 3), ints(2)]

CASES = [
    ("attention", [floats(2, 4), ints(1, 2), ints(1, 2)], [floats(2, 1)], ONE_HEAD, "heads"),
    (
        "attention",
        [floats(2, 3), ints(1, 2), ints(1, 2, value=3)],
        [floats(2, 1)],
        ONE_HEAD,
        "size",
    ),
    ("attention", [floats(2, 3), *[ints(1, 2, value=2)] * 2], [floats(2, 1)], ONE_HEAD, "a row"),
    (
        "attention_grad",
        [floats(1, 1), floats(2, 3), *[ints(1, 2)] * 2],
        [floats(2, 3)],
        ONE_HEAD,
        "shape",
    ),
    ("never", [floats(2, 2)], [floats()], {}, "element type"),
    ("barrier", [floats(2)], [floats(2)], {}, "alias"),
    ("join", [floats(3, 2), floats(2, 2), MASK[:, 0], NO], [floats(3, 4)], {}, "type or rows"),
    ("join", [floats(3, 2), MASK[:, 0], NO], [floats(3, 4)], {}, "channel counts"),
    ("join", [floats(4, 2), MASK[:, 0], NO], [floats(4, 2)], {}, "one entry a row"),
    ("global_norm", [ints(2)], [floats()], {}, "element type"),
    ("all_finite", [floats(2)], [MASK], {}, "rank"),
    ("either", [floats(2), floats(1), NO], [floats(2)], {}, "sizes differ"),
    ("either", [floats(2), floats(2), NO], [floats(2)], {}, "alias"),
    ("nearest", [*PLACES * 2, floats()], [ints(3, 1), floats(3, 1)], {"samples": 1}, "a query"),
    ("nearest", [*PLACES * 2, floats()], [ints(2, 1), floats(1, 1)], {"samples": 1}, "in shape"),
    (
        "nearest",
        [*PLACES, floats(2, 2, 2), ints(2), floats()],
        [ints(2, 1), floats(2, 1)],
        {"samples": 1},
        "axes",
    ),
    ("row_norm", [floats(2, 3)], [floats(2, 3), floats(1, 1)], {"epsilon": 0.5}, "one entry a row"),
    ("row_projection", [floats(2, 3), floats(2, 2)], [floats(2, 3)], {}, "shape"),
    ("farthest", [floats(2, 2, 3), ints(3)], [ints(1, 1)], {}, "one entry a row"),
    ("sort", [ints(3, 6)], [ints(3)], {}, "2 to 5 columns"),
    ("sort", [ints(3, 2)], [ints(2)], {}, "one entry a row"),
    ("sort", [floats(3, 2)], [ints(3)], {}, "element type"),
    ("sort", [ints(3)], [ints(3)], {}, "rank"),
    ("unique", [ints(2, 2)], [ints(2, 2), ints(2), ints()], {}, "too few operands"),
    ("unique", [ints(2, 2), ints(2, value=9)], [ints(2, 2), ints(2), ints()], {}, "not exist"),
    ("kernel_map", [*TWO, ints(2, 2), ints(2, value=-1)], [ints(1, 2)], WINDOW, "not exist"),
    ("kernel_map", [*TWO, *TWO], [ints(2, 2)], WINDOW, "wrong shape"),
    ("kernel_map", [*TWO, *TWO], [ints(1, 2)], {}, "attribute"),
    ("invert_map", [ints(2, 3)], [ints(3, 3)], {}, "offsets"),
    ("conv", [floats(3, 2), floats(1, 5, 4), ints(1, 3), NO], [floats(3, 4)], PLAIN, "channels"),
    ("conv", [floats(3, 2), floats(2, 2, 4), ints(1, 3), NO], [floats(3, 4)], PLAIN, "map has"),
    ("conv", [ints(3, 2), floats(1, 2, 4), ints(1, 3), NO], [floats(3, 4)], PLAIN, "float32"),
    (
        "conv_kernel_grad",
        [floats(3, 2), floats(2, 4), ints(1, 3), NO],
        [floats(1, 2, 4)],
        PLAIN,
        "map",
    ),
    ("conv", GROUPED, [floats(3, 4)], PLAIN | {"groups": 0}, "groups"),
    ("conv", GROUPED, [floats(3, 4)], PLAIN | {"groups": 4}, "groups"),
    ("conv_affine", [*AFFINE, floats(2, 4)], [floats(3, 4)], PLAIN | {"relu": True}, "residual"),
    ("depthwise", [floats(3, 2), floats(1, 4), ints(1, 3), NO], [floats(3, 2)], {}, "channels"),
    ("depthwise", [floats(3, 2), floats(1, 2), ints(2, 3), NO], [floats(3, 2)], {}, "map has"),
    ("depthwise_kernel_grad", [*[floats(2, 2)] * 2, ints(1, 3), NO], [floats(1, 2)], {}, "map has"),
    ("segments", [ints(2, 3)], [ints(5), ints(2)], {}, "one entry an index"),
    ("gather", [floats(3, 2), floats(1, 4), ints(1, 5)], [floats(5, 2)], {}, "one column"),
    (
        "scatter",
        [floats(2, 1), floats(1, 2), TWO[1], np.int32([0, 9])],
        [floats(1, 1)],
        {},
        "range",
    ),
    (
        "scatter",
        [floats(2, 1), floats(1, 2), ints(2, value=5), TWO[1]],
        [floats(1, 1)],
        {},
        "range",
    ),
    ("segment_argmax", [floats(2, 1), ints(2, value=-1), TWO[1]], [ints(1, 1)], {}, "range"),
    ("merge_moments", [floats(3, 7), MASK[:, 0]], [ints(1), floats(2, 2), ints(1)], {}, "width"),
    ("moments", [floats(4, 2), MASK], [ints(1), floats(2, 2)], {}, "one entry a row"),
    ("sums", [floats(3, 2), floats(3, 2), floats(1), MASK], [floats(2, 2)], {}, "channel"),
    ("sums", [floats(3, 2), floats(3, 2), floats(0, 2), MASK], [floats(2, 2)], {}, "two rows"),
    (
        "sums",
        [floats(3, 2), floats(3, 2), floats(2), MASK, floats(1, 2)],
        [floats(2, 2)],
        {},
        "gate",
    ),
]


@pytest.mark.parametrize(("kernel", "operands", "results", "attributes", "message"), CASES)
def test_bad_arguments_are_refused(kernel, operands, results, attributes, message):
    native.cpu_module()
    call = jax.ffi.ffi_call(native.target_name(kernel), results)
    with pytest.raises((ValueError, RuntimeError), match=f"jaxsparse {kernel}: .*{message}"):
        jax.block_until_ready(call(*operands, **attributes))


def test_every_handler_has_a_case():
    assert {case[0] for case in CASES} == set(native.cpu_module().handlers())


def test_an_unsorted_order_gives_rows_that_exist(rng):
    native.cpu_module()
    coords, order = rng.integers(0, 9, (500, 2), np.int32), rng.integers(0, 500, 500, np.int32)
    call = jax.ffi.ffi_call("jaxsparse_kernel_map", ints(3, 500))
    found = call(coords, order, coords, order, **WINDOW | {"shape": np.int64([3])})
    assert -1 <= found.min() <= found.max() < 500
