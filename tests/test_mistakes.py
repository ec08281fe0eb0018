"""Each usual mistake gives an error that says what to do."""

import warnings

import jax
import numpy as np
import pytest
from flax import nnx
from jax.sharding import PartitionSpec as P

import jaxsparse as js
from jaxsparse import nn
from tests.helpers import line, mesh_of, ones

FEATS = np.ones((3, 1), np.float32)
XYZ = np.array([[0, 0, 0], [1, 2, 0], [1, 5, 3]])
COORDS = np.column_stack([[0, 0, 0], XYZ])


def voxels():
    return js.SparseTensor(FEATS, COORDS)


def coarse():
    return js.max_pool(voxels(), 2, 2)


def points(positions=XYZ):
    return js.TensorField(FEATS, positions, [0, 0, 0])


def batch(shards=None):
    return js.data.collate([js.data.PointCloud(XYZ)] * 2, 1.0, shards=shards)


def layer(kind, *sizes, **options):
    return kind(*sizes, **options, rngs=nnx.Rngs(0))


def on_two_devices(function, x):
    return jax.jit(
        jax.shard_map(function, mesh=mesh_of(2), in_specs=P("data"), out_specs=P("data"))
    )(x)


BAD_INPUT = {
    "no batch column": (
        lambda: js.conv(js.SparseTensor(FEATS, XYZ), ones(3, 3, 3)),
        r"first column must be the batch index.*kernel_size=\(3, 3\)",
    ),
    "batch column last": (
        lambda: js.SparseTensor(FEATS, COORDS[:, ::-1], 1),
        r"\(batch, x, y, z\). Here they run from 0 to 3, and batch_size is 1",
    ),
    "a point's batch index": (
        lambda: js.TensorField(FEATS, XYZ, [0, 1, 2], 2),
        "from 0 to 2, and batch_size is 2",
    ),
    "positions with a batch column": (
        lambda: js.conv(js.voxelize(points(COORDS)), ones(3, 3, 3)),
        "positions have none",
    ),
    "a precision": (lambda: js.conv(voxels(), ones(3, 3, 3), precision="best"), "jnp.dot takes"),
    "a flat kernel": (lambda: js.conv(voxels(), ones(27)), "minkowski_kernel"),
    "float coords": (
        lambda: js.SparseTensor(FEATS, COORDS * 0.5),
        "js.TensorField and js.voxelize",
    ),
    "coords first": (lambda: js.SparseTensor(COORDS, FEATS), "follow the features"),
    "no channel axis": (lambda: js.SparseTensor(FEATS[:, 0], COORDS), r"feats\[:, None\]"),
    "duplicates": (
        lambda: js.SparseTensor(FEATS, COORDS[[0, 1, 1]]),
        r"js.voxelize.*repeats is \[0, 1, 2, 0\]",
    ),
    "channels of a convolution": (lambda: layer(nn.Conv, 2, 2, 3)(voxels()), "in_features=1"),
    "channels of a norm": (lambda: layer(nn.BatchNorm, 2)(voxels()), "Make the layer with 1"),
    "a second mask": (lambda: layer(nn.BatchNorm, 1)(voxels(), mask=True), "pass none"),
    "too little capacity": (lambda: js.voxelize(points(), capacity=2), "Pass capacity=3"),
    "one capacity for all": (lambda: voxels().with_capacities(9), "rows of each stride"),
    "a voxel size as stride": (
        lambda: js.voxelize(points(), 0.05),
        "divide them by the voxel size",
    ),
    "no strides": (
        lambda: layer(nn.ConvTranspose, 1, 1, 2)(coarse(), onto=voxels()),
        r"input has stride \(2, 2, 2\), and strides are \(1, 1, 1\).*Change strides=",
    ),
    "a stride and onto": (lambda: js.voxelize(points(), 1, coarse()), "Leave out stride="),
    "a sum across strides": (lambda: voxels() + coarse(), "nn.ConvTranspose or js.unpool"),
    "a sum of other voxels": (lambda: voxels() + line([7, 8, 9], [1, 1, 1]), "js.union"),
    "a sum of fewer voxels": (lambda: voxels() + line([7], [1]), "js.union"),
    "a row for each sample": (
        lambda: js.SparseTensor(FEATS, XYZ) + np.ones((2, 1)),
        "js.broadcast",
    ),
    "an array for a tensor": (
        lambda: jax.jit(js.global_pool)(FEATS),
        r"not an array. x.replace\(feats=",
    ),
    "points for voxels": (lambda: js.max_pool(points(), 2), "js.voxelize turns"),
    "voxels for points": (lambda: js.splat(voxels()), "js.devoxelize"),
    "a batch for its points": (
        lambda: nnx.eval_shape(lambda: layer(js.models.MinkUNet, 1, 2))(batch()),
        "MinkUNet needs .* Pass its .points",
    ),
    "swapped arguments": (
        lambda: js.devoxelize(points(), voxels()),
        r"js.devoxelize\(voxels, points\)",
    ),
    "unbatch in a trace": (lambda: jax.jit(js.SparseTensor.unbatch)(voxels()), "js.to_padded"),
    "no squeeze_shard": (lambda: on_two_devices(js.voxelize, batch(2).points), "js.squeeze_shard"),
    "a sharded grid": (
        lambda: js.SparseTensor(FEATS, js.expand_shard(voxels().grid)),
        "js.squeeze_shard",
    ),
    "onto a sharded grid": (
        lambda: js.voxelize(points(), onto=js.expand_shard(voxels().grid)),
        "js.squeeze_shard",
    ),
    "moving sharded points": (
        lambda: js.expand_shard(points()).replace(positions=XYZ),
        "js.squeeze_shard",
    ),
    "a norm along the rows": (lambda: layer(nn.BatchNorm, 1, axis=0)(voxels()), "axis=-1"),
    "no shards": (lambda: on_two_devices(js.voxelize, batch().points), "Collate with shards="),
    "no expand_shard, then unbatch": (
        lambda: on_two_devices(js.squeeze_shard, batch(2).points).unbatch(),
        "js.expand_shard",
    ),
    "no expand_shard, then a pool": (
        lambda: js.global_pool(on_two_devices(js.squeeze_shard, batch(2).points)),
        "js.expand_shard",
    ),
}

BAD_CALLS = {
    "stride": (lambda: layer(nn.Conv, 1, 1, 3, stride=2), "^Conv has no .*'stride'. Use strides="),
    "dimension": (lambda: layer(nn.ConvTranspose, 1, 1, 3, dimension=3), "Drop it"),
    "bias": (lambda: layer(nn.Linear, 1, 1, bias=False), "Use use_bias="),
    "eps": (lambda: layer(nn.SyncBatchNorm, 1, eps=0.1), "^SyncBatchNorm .*Use epsilon="),
    "kernel_size": (lambda: js.max_pool(voxels(), kernel_size=2), "Use window_shape="),
    "coordinates": (lambda: js.SparseTensor(FEATS, coordinates=COORDS), "Use coords="),
    "voxel_size": (lambda: js.voxelize(points(), voxel_size=0.05), "js.data.collate"),
    "no batch indices": (lambda: js.TensorField(FEATS, COORDS), r"batch indices \[N\]"),
    "no rngs": (lambda: nn.Conv(1, 1, 3), r"^Conv: .*rngs=nnx.Rngs\(0\)"),
    "a seed for rngs": (lambda: nn.Linear(1, 1, rngs=0), r"rngs=nnx.Rngs\(0\)"),
    "onto by position": (lambda: layer(nn.Conv, 1, 1, 3)(voxels(), voxels()), "onto=skip"),
    "cat of two": (lambda: js.cat(voxels(), voxels()), r"js.cat\(\[x, y\]\)"),
    "a tensor for an array": (lambda: np.asarray(voxels()), "its .feats, x.map"),
}

MISSING = {
    "F": (lambda: voxels().F, "Use .feats"),
    "coords": (lambda: points().coords, "Use .positions"),
    "sparse": (lambda: points().sparse(), "js.voxelize"),
    "Flax's norm": (lambda: layer(nnx.BatchNorm, 1)(voxels()), "jaxsparse.nn"),
    "ReLU": (lambda: nn.ReLU, "nn.relu"),
    "a typo": (lambda: voxels().feets, "no attribute 'feets'"),
}


@pytest.mark.parametrize(
    ("error", "mistake", "advice"),
    [
        pytest.param(error, *case, id=name)
        for error, cases in [
            (js.SparseError, BAD_INPUT),
            (TypeError, BAD_CALLS),
            (AttributeError, MISSING),
        ]
        for name, case in cases.items()
    ],
)
def test_the_error_says_what_to_do(error, mistake, advice):
    with pytest.raises(error, match=advice):
        mistake()


@pytest.mark.parametrize(
    "coords",
    [[[900, 5, 5, 0], [901, 5, 5, 0], [902, 5, 5, 0]], [[5, 1, 1, 0], [2, 1, 1, 0], [3, 1, 1, 1]]],
)
def test_a_first_column_that_looks_spatial_warns_unless_batch_size_is_given(coords):
    with pytest.warns(UserWarning, match=r"\(batch, x, y, z\)"):
        x = js.SparseTensor(FEATS, coords)
    with warnings.catch_warnings(action="error"):
        js.SparseTensor(FEATS, coords, x.batch_size)


def test_a_batch_of_many_flat_samples_does_not_warn():
    coords = np.column_stack([np.arange(20), np.zeros((20, 3), int)])
    with warnings.catch_warnings(action="error"):
        assert js.SparseTensor(np.ones((20, 1)), coords).batch_size == 20
