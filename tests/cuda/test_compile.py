"""Training steps, through XLA's GPU compiler with no device. See `make cuda-compile`."""

import collections
import os
import re

import pytest

from tests.helpers import run_python

pytestmark = pytest.mark.cuda_module

# Of SPVCNN. Its 49 convolutions are MinkUNet's, and there are four dense layers.
CONVS, LAYERS, NORMS = 49, 53, 52
SUBMANIFOLD_MAPS, STRIDED_MAPS = 5, 4

MOST_LAUNCHES = 700
# The most kernels and memsets that one call of a handler enqueues, at MinkUNet's sizes.
LAUNCHES = {
    "sort": 3,
    "unique": 2,
    "kernel_map": 1,
    "invert_map": 2,
    "tile_order": 3,
    "pair_lists": 2,
    "conv": 1,
    "conv_moments": 2,
    "conv_coefficients": 2,
    "conv_kernel_grad": 2,
    "sums": 2,
}


def compiled(network, dtype, **environment):
    spec = os.environ.get("JAXSPARSE_GPU_SPEC")
    if not spec:
        pytest.skip("needs a device description in JAXSPARSE_GPU_SPEC")
    arguments = "-m", "tests.cuda.compile_step", spec, network, dtype
    return run_python(*arguments, JAXSPARSE_BACKEND="native", **environment).stdout


@pytest.fixture(scope="module", params=["float32", "bfloat16"])
def dtype(request):
    return request.param


@pytest.fixture(scope="module")
def step(dtype):
    """SPVCNN's step on 8 devices."""
    return compiled("spvcnn", dtype)


@pytest.fixture(scope="module")
def minkunet(tmp_path_factory):
    """MinkUNet's program, and the depth and kind of each piece of work that XLA enqueues."""
    folder = tmp_path_factory.mktemp("dump")
    program = compiled("minkunet", "bfloat16", XLA_FLAGS=f"--xla_dump_to={folder}")
    (sequence,) = folder.glob("*.thunk_sequence_after_thunk_passes.txt")
    return program, re.findall(r"^( *)\d+: k(\w+)", sequence.read_text(), re.MULTILINE)


def our_calls(program):
    names = re.findall(r'custom_call_target="jaxsparse_(\w+)"', program)
    assert all(name.startswith("cuda_") for name in names)
    return collections.Counter(name.removeprefix("cuda_") for name in names)


def count(step, operation, source):
    """Counts the operations that come from a matching place in the JAX program."""
    return len(re.findall(rf' {operation}\(.*op_name="[^"]*{source}[^"]*"', step))


def test_our_calls_are_there_and_equal_maps_are_merged(step):
    calls, maps = dict(our_calls(step)), SUBMANIFOLD_MAPS + STRIDED_MAPS
    assert calls.pop("gather") + calls.pop("scatter") == 15
    assert calls == {
        "conv_moments": CONVS,
        "conv": LAYERS - CONVS + LAYERS - 1,  # The input needs no gradient.
        "conv_kernel_grad": LAYERS,
        "sort": 5 + 2,  # The five voxel sets' sources, and the points at two more strides.
        "unique": 5,
        "kernel_map": maps + 6,  # And at three strides, the points' voxels and corners.
        "invert_map": STRIDED_MAPS,
        "tile_order": maps + STRIDED_MAPS,  # The transposed layers use the inverses.
        "pair_lists": maps + STRIDED_MAPS + 5 + 1,  # And row-wise: at each stride, and on points.
        "moments": NORMS - CONVS,
        "merge_moments": NORMS,
        "sums": NORMS,
    }


def test_products_run_on_tensor_cores_in_the_models_type(step, dtype):
    products = re.findall(r'= \(?(\w+)\[.*custom_call_target="jaxsparse_cuda_conv(\w*)"(.*)', step)
    features = {"float32": "f32", "bfloat16": "bf16"}[dtype]
    assert {(name, result) for result, name, _ in products} == {
        ("", features),
        ("_moments", features),
        ("_kernel_grad", "f32"),
    }
    assert all("tensor_cores = true" in rest for *_, rest in products)


def test_each_batch_norm_adds_one_collective_each_way(step):
    collective = r"(?:all-|reduce-scatter|collective-)[a-z-]*?(?<!-done)"
    assert count(step, collective, r"/jvp\(BatchNorm\)") == NORMS
    assert count(step, collective, r"/transpose\(jvp\(BatchNorm\)\)") == NORMS
    # The rest: the layers' kernels, the four biases, the loss's sum and count, and the fault.
    assert len(re.findall(rf" {collective}\(", step)) <= 2 * NORMS + LAYERS + 4 + 3


def test_minkunet_is_one_command_buffer(minkunet):
    _, thunks = minkunet
    assert [kind for depth, kind in thunks if not depth] == ["CommandBuffer"]


def test_minkunet_makes_few_launches(minkunet):
    program, thunks = minkunet
    calls, by_xla = our_calls(program), collections.Counter(kind for _, kind in thunks)
    assert calls["conv_kernel_grad"] == CONVS + 1
    assert by_xla["CustomCall"] >= calls.total()
    # What is left are XLA's fusions, copies and library calls.
    by_xla -= collections.Counter(CommandBuffer=by_xla["CommandBuffer"], CustomCall=calls.total())
    ours = {name: number * LAUNCHES[name] for name, number in calls.items()}
    assert by_xla.total() + sum(ours.values()) <= MOST_LAUNCHES, (by_xla, ours)
