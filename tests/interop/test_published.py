"""A published TorchSparse checkpoint: RENO, a learned compressor of LiDAR scans (NJUVISION, MIT).

It predicts which children each voxel of an octree has. Of the 48 orders of a kernel's cells that
libraries could use, the one that it was trained with must predict a real scan's best.
"""

import itertools

import jax
import numpy as np
import optax
import pytest
from flax import nnx

import jaxsparse as js
from jaxsparse import nn
from tests.conftest import real_scans

pytestmark = pytest.mark.wheel
RNGS = {"rngs": nnx.Rngs(0)}
BITS = np.array([1, 2, 4])  # A child's number, from its cell's parity.


def conv(channels=32, size=3):
    return nn.Conv(channels, channels, size, use_bias=False, **RNGS)


class Residual(nnx.Module):
    def __init__(self):
        self.conv0, self.conv1 = conv(), conv()

    def __call__(self, x):
        return nn.relu(x + self.conv1(nn.relu(self.conv0(x))))


def reno():
    """The layers, under the checkpoint's names."""
    stacks = [nnx.Sequential(conv(), nn.relu, Residual(), Residual()) for _ in range(2)]
    heads = [
        nnx.Sequential(nn.Linear(32, 32, **RNGS), nn.relu, nn.Linear(32, 16, **RNGS))
        for _ in range(2)
    ]
    return nnx.Dict(
        prior_embedding=nnx.Embed(256, 32, **RNGS),
        prior_resnet=stacks[0],
        target_embedding=nnx.Dict(target_res_embedding=nnx.Embed(8, 32, **RNGS)),
        target_resnet=stacks[1],
        pred_head_s0=heads[0],
        pred_head_s1=heads[1],
        pred_head_s1_emb=nnx.Embed(16, 32, **RNGS),
        fog=nnx.Dict(conv=conv(1, 2)),
    )


def parents(cells):
    """Returns the parents, each one's children as a byte, and each cell's parent."""
    coarse, index = np.unique(cells // 2, axis=0, return_inverse=True)
    return coarse, np.bincount(index, 2 ** (cells % 2 @ BITS)).astype(int), index


def tensor(feats, cells):
    return js.SparseTensor(feats, np.pad(cells, ((0, 0), (1, 0))))


def bits_for_a_voxel(model, voxels, children):
    coarse, known, index = parents(voxels)
    prior = model.prior_resnet(tensor(model.prior_embedding(known), coarse)).feats
    feats = prior[index] + model.target_embedding.target_res_embedding(voxels % 2 @ BITS)
    feats, (high, low) = model.target_resnet(tensor(feats, voxels)).feats, np.divmod(children, 16)
    entropy = optax.softmax_cross_entropy_with_integer_labels
    first = entropy(model.pred_head_s0(feats), low)
    second = entropy(model.pred_head_s1(feats + model.pred_head_s1_emb(low)), high)
    return float((first + second).mean() / np.log(2))


def test_it_loads_from_its_file_and_predicts_a_real_scan(semantickitti):
    js.interop.load_torchsparse(model := reno(), real_scans("weights") / "reno_semantickitti.pt")
    xyz = js.data.read(semantickitti / "sequences/08/velodyne/000000.bin").xyz
    voxels, children, _ = parents(js.data.quantize(xyz, 0.256).coords)
    shares = np.unique(children, return_counts=True)[1] / len(children)

    def bits(axes, flipped):
        def reordered(array):
            return np.flip(array.transpose(*axes, 3, 4), flipped) if array.ndim == 5 else array

        return bits_for_a_voxel(jax.tree.map(reordered, model), voxels, children)

    flips = [axes for n in range(4) for axes in itertools.combinations(range(3), n)]
    loaded, *others = itertools.starmap(
        bits, itertools.product(itertools.permutations(range(3)), flips)
    )
    assert loaded < min(others)
    assert loaded < -(shares * np.log2(shares)).sum()  # What their frequencies alone give.
