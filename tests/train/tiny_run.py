"""An example in small, for tests that start processes: `python -m tests.train.tiny_run`.

Its scans differ in size and its network makes new sites, so every capacity plan has to grow.
"""

import os

import numpy as np
from flax import nnx

import jaxsparse as js
from jaxsparse import nn, train

RECIPES = {"small": train.quick_recipe(1.0, steps=10, batch_size=4, voxel_size=1.0, eval_every=4)}


class Growing(nnx.Module):
    def __init__(self):
        rngs = nnx.Rngs(0)
        self.conv = nn.Conv(3, 4, 2, use_bias=False, rngs=rngs)
        self.norm = nn.SyncBatchNorm(4, rngs=rngs)
        self.dropout = nn.Dropout(0.2, rngs=rngs)
        self.head = nn.Linear(4, 2, rngs=rngs)

    def __call__(self, points):
        voxels = self.norm(self.conv(js.voxelize(points), expand=True), relu=True)
        return self.head(js.devoxelize(self.dropout(voxels), points))


class Blobs(js.data.Dataset):
    """Clouds whose class is the sign of z. Each read is noted in the file `log`."""

    class_names, in_features = ("below", "above"), 3

    def __init__(self, sizes, log=os.devnull):
        self.sizes, self.log = sizes, log

    def __len__(self):
        return len(self.sizes)

    def __getitem__(self, index):
        with open(self.log, "a") as file:
            file.write(f"{index}\n")
        if self.sizes[index] is None:
            raise js.SparseError("it is unreadable")
        xyz = 4 * np.random.default_rng(index).normal(size=(self.sizes[index], 3))
        return js.data.PointCloud(xyz, labels=xyz[:, 2] > 0)


def main():
    command = train.Command(__doc__, RECIPES, data_help="nothing")
    command.add_argument("--broken", type=int, default=-1, help="a scan that cannot be read")
    with command.running() as args:
        sizes = [None if i == args.broken else 40 + 10 * i for i in range(40)]
        train_set = Blobs(sizes, os.environ.get("READS", os.devnull))
        command.fit(Growing(), train_set, Blobs([30, 50, 400, 60, 70]))


if __name__ == "__main__":
    main()
