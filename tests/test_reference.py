"""Operators against the results of MinkowskiEngine, TorchSparse and spconv."""

from pathlib import Path

import jax
import numpy as np
import pytest
from flax import nnx

import jaxsparse as js
from tests.helpers import assert_close

FOLDER = Path(__file__).parent / "reference"


def cases(*patterns):
    names = sorted(file.stem for pattern in patterns for file in FOLDER.glob(f"{pattern}.npz"))
    assert names
    return pytest.mark.parametrize("name", names)


def rearranged(array, convert):
    """Applies one of the NumPy converters to a traced array."""
    return array.ravel()[convert(np.arange(array.size).reshape(array.shape))]


class Case(dict):
    def __init__(self, name):
        with np.load(FOLDER / f"{name}.npz") as arrays:
            super().__init__(arrays)
        self.torchsparse = name.startswith("ts_")

    def batch_first(self, key):
        return np.roll(self[key], 1, axis=1) if self.torchsparse else self[key]

    def coords(self, key, stride):
        coords = self.batch_first(key)
        return np.column_stack([coords[:, 0], coords[:, 1:] // int(self.get(stride, 1))])

    def voxels(self, feats, key="coords", stride="in_stride"):
        return js.SparseTensor(feats, self.coords(key, stride), 3, int(self.get(stride, 1)))

    def points(self, feats=None):
        points = self.batch_first("points")
        feats = np.ones((len(points), 1)) if feats is None else feats
        return js.TensorField(feats, points[:, 1:], points[:, 0].astype(int), 3)

    def kernel(self, stored, window):
        convert = js.interop.torchsparse_kernel if self.torchsparse else js.interop.minkowski_kernel
        return rearranged(stored, lambda places: convert(places, window))

    def under(self, prefix):
        return {key.removeprefix(prefix): self[key] for key in self if key.startswith(prefix)}

    def convolve(self, operation, x, kernel, bias=0.0, **options):
        kernel = self.kernel(kernel, self["kernel_size"].tolist())
        return operation(x, kernel, *self.window(), **options) + bias

    def spconv(self, operation, feats, weight, bias=0.0, **options):
        """Its coords count the cells of their own level."""
        x = (
            self.voxels(feats)
            if operation is js.conv
            else js.SparseTensor(feats, self["coords"], 3, 2)
        )
        return (
            operation(x, rearranged(weight, js.interop.spconv_kernel), *self.window(), **options)
            + bias
        )

    def window(self):
        return [self[key].tolist() for key in ("stride", "dilation", "padding")]

    def check(self, function):
        """Compares the result's live rows, and the gradient by each input."""
        inputs = {
            key: self[key]
            for key in ("feats", "feats_b", "kernel", "weight", "bias")
            if key in self
        }
        rows = len(self["out_feats"])

        def loss(inputs):
            y = function(**inputs)
            return (y.feats[:rows] * self["grad_out"]).sum(), y

        grads, y = jax.jit(jax.grad(loss, has_aux=True))(inputs)
        js.check(y)
        assert y.mask.sum() == rows
        assert_close(y.feats[:rows], self["out_feats"])
        if "out_coords" in self:
            np.testing.assert_array_equal(y.coords[:rows], self.coords("out_coords", "out_stride"))
        for key, grad in grads.items():
            assert_close(grad, self[f"grad_{key}"])


@cases("me_conv_*", "ts_conv_*")
def test_conv(backend, name):
    case = Case(name)
    case.check(lambda feats, **weights: case.convolve(js.conv, case.voxels(feats), **weights))


@cases("me_transpose_*", "ts_transpose_*")
def test_conv_transpose(backend, name):
    case = Case(name)
    onto = case.voxels(case["out_feats"], "out_coords", "out_stride")
    case.check(
        lambda feats, **w: case.convolve(js.conv_transpose, case.voxels(feats), onto=onto, **w)
    )


@cases("me_field_*")
def test_field_slice(backend, name):
    case = Case(name)
    voxels = js.voxelize(case.points(case["feats"]))
    np.testing.assert_array_equal(voxels.coords[voxels.mask], case["voxel_coords"])
    assert_close(voxels.feats[voxels.mask], case["voxel_feats"])

    def network(feats, **weights):
        points = case.points(feats)
        return js.devoxelize(case.convolve(js.conv, js.voxelize(points), **weights), points)

    case.check(network)


@cases("me_interpolate", "ts_devoxelize_*")
def test_interpolate(backend, name):
    case = Case(name)
    case.check(
        lambda feats: js.devoxelize(case.voxels(feats), case.points(), "linear", case.torchsparse)
    )


@cases("ts_voxelize_*")
def test_voxelize(backend, name):
    case = Case(name)
    case.check(lambda feats: js.voxelize(case.points(feats), int(case["out_stride"])))


@cases("me_generative_*")
def test_generative_transposition(backend, name):
    case = Case(name)
    case.check(
        lambda feats, **w: case.convolve(js.conv_transpose, case.voxels(feats), expand=True, **w)
    )


def test_channelwise(backend):
    case = Case("me_channelwise_k3_s1")
    case.check(
        lambda feats, kernel: case.convolve(
            js.conv, case.voxels(feats), kernel[:, None], feature_group_count=4
        )
    )


@cases("spconv_conv*", "spconv_subm_*", "spconv_inverse_*", "spconv_transpose_*")
def test_spconv(backend, name):
    case = Case(name)
    operation = js.conv if "_conv" in name or "subm" in name else js.conv_transpose
    options = {"expand": True, "bounds": case["out_spatial_shape"].tolist()}
    if "subm" in name:
        options = {}
    if "inverse" in name:
        options = {"onto": case.voxels(case["out_feats"], "out_coords")}
    case.check(lambda feats, **weights: case.spconv(operation, feats, **weights, **options))


@cases("me_max_pool_*", "me_avg_pool_*", "me_sum_pool_*", "spconv_max_pool_*")
def test_pool(backend, name):
    case, pool = Case(name), getattr(js, f"{name.split('_')[1]}_pool")
    window = [case[key].tolist() for key in ("kernel_size", "stride", "padding")]
    case.check(lambda feats: pool(case.voxels(feats), *window, expand=name.startswith("spconv")))


@cases("me_global_*")
def test_global_pool(backend, name):
    case, reduce = Case(name), name.split("_")[2].replace("avg", "mean")
    out, back = jax.vjp(lambda feats: js.global_pool(case.voxels(feats), reduce), case["feats"])
    assert_close(out, case["out_feats"])
    assert_close(back(case["grad_out"])[0], case["grad_feats"])


def test_instance_norm(backend):
    def normalise(feats, weight, bias):
        layer = js.nn.InstanceNorm(4, epsilon=1e-8, rngs=nnx.Rngs(0))
        layer.scale[...], layer.bias[...] = weight[0], bias[0]
        return layer(case.voxels(feats))

    case = Case("me_instance_norm")
    case.check(normalise)


def test_union(backend):
    case = Case("me_union")
    case.check(
        lambda feats, feats_b: js.union(case.voxels(feats), case.voxels(feats_b, "coords_b"))
    )


def test_prune(backend):
    case = Case("me_prune")
    case.check(lambda feats: js.prune(case.voxels(feats), case["keep"], 150))


@cases("me_splat_interpolate*")
def test_splat(backend, name):
    case = Case(name)
    voxels = js.splat(case.points(case["feats"]))
    np.testing.assert_array_equal(voxels.coords[voxels.mask], case["voxel_coords"])
    assert_close(voxels.feats[voxels.mask], case["voxel_feats"])

    def network(feats, **weights):
        points = case.points(feats)
        x = js.splat(points)
        return js.devoxelize(
            case.convolve(js.conv, x, **weights) if weights else x, points, "linear"
        )

    case.check(network)


def test_quantize():
    case = Case("me_quantize")
    voxels = js.data.quantize(case["xyz"], case["voxel_size"], case["labels"])
    np.testing.assert_array_equal(voxels.coords, case["out_coords"])
    np.testing.assert_array_equal(voxels.index, case["index"])
    np.testing.assert_array_equal(voxels.inverse, case["inverse"])
    assert (voxels.labels != case["out_labels"]).sum() == 19  # It keeps the first; we vote.
