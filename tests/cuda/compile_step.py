"""Prints a training step as XLA's GPU compiler leaves it, given a device description.

Usage: python -m tests.cuda.compile_step DESCRIPTION {spvcnn,minkunet} DTYPE
"""

import sys
from pathlib import Path
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import nnx
from jax.experimental import topologies
from jax.sharding import Mesh, NamedSharding, SingleDeviceSharding
from jax.sharding import PartitionSpec as P

import jaxsparse as js
from benchmarks import ours, scan
from jaxsparse import train


def placed(tree, sharding):
    """Stands in for `jax.device_put`, since these devices cannot hold anything."""
    return jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=sharding), tree)


def spvcnn(devices, dtype):
    """The trainer's step on all devices, with batch norm shared among them."""
    mesh = Mesh(np.array(devices), (train.AXIS,))
    model = nnx.eval_shape(
        lambda: js.models.SPVCNN(4, 6, width=0.25, dtype=dtype, rngs=nnx.Rngs(0))
    )
    js.nn.convert_sync_batchnorm(model, train.AXIS)
    uncopied = mock.patch("jaxsparse.engine.step.unshared", lambda shapes: shapes)
    with mock.patch.object(jax, "device_put", placed), uncopied:
        trainer = train.Trainer(model, optax.sgd(0.1), mesh, train.Segmentation("abcdef"))

    scans = js.data.SimulatedStreets("train")
    clouds = [
        js.data.PointCloud(scans[i].xyz, scans.inputs(scans[i]), scans[i].labels) for i in range(8)
    ]
    batch = placed(js.data.collate(clouds, 0.1, shards=8), NamedSharding(mesh, P(train.AXIS)))
    # XLA would join some collectives, and lose the names that say whose they are.
    apart = {"xla_disable_hlo_passes": "all-reduce-combiner,gpu-all-reduce-combiner"}
    return trainer._update.lower(trainer._state, (batch,), trainer._open).compile(apart)


def minkunet(devices, dtype):
    """The benchmark's forward and backward pass of MinkUNet 1.0, on one device."""
    model = nnx.eval_shape(lambda: ours.minkunet(1.0, dtype=dtype))
    voxels, first = scan.voxels(scan.load(None)), SingleDeviceSharding(devices[0])
    with mock.patch.object(jax, "device_put", lambda tree: placed(tree, first)):
        return ours.on_voxels(model, voxels, backward=True).func


if __name__ == "__main__":
    description, network, dtype = sys.argv[1:]
    topology = topologies.get_topology_desc(
        platform="cuda", target_config=Path(description).read_text(), topology="1x1x8"
    )
    step = {"spvcnn": spvcnn, "minkunet": minkunet}[network]
    print(step(topology.devices, jnp.dtype(dtype)).as_text())
