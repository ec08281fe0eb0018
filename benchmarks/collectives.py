"""Counts the collectives of SPVCNN's training step, and their bytes, from its trace alone."""

import collections
from collections.abc import Iterator
from typing import Any

import jax
from flax import nnx
from jax.extend.core import Jaxpr, jaxprs_in_params
from jax.sharding import AbstractMesh
from jax.sharding import PartitionSpec as P

import jaxsparse as js
from jaxsparse import nn, train


def count(devices: int, width: float = 1.0) -> dict[str, tuple[int, int]]:
    """Returns the calls and the bytes that one device gives to them, by purpose."""
    scans = js.data.SimulatedStreets("train", scans=1)
    cloud = js.data.PointCloud(scans[0].xyz, scans.inputs(scans[0]), scans[0].labels)
    model = nnx.eval_shape(lambda: js.models.SPVCNN(4, 19, width=width, rngs=nnx.Rngs(0)))
    nn.convert_sync_batchnorm(model)
    graph, params, others = nnx.split(model, nnx.Param, ...)  # type: ignore[misc]
    task = train.Segmentation([str(number) for number in range(19)])

    def step(params: Any, others: Any, batch: js.data.Batch) -> Any:
        def loss(params: Any) -> Any:
            own = nnx.merge(graph, params, others, copy=True)
            return task.loss(own, (js.squeeze_shard(batch),), train.AXIS)

        (value, fault), grads = jax.value_and_grad(loss, has_aux=True)(params)
        return value, grads, fault.reduce(train.AXIS)

    mesh = AbstractMesh((devices,), (train.AXIS,))
    mapped = jax.shard_map(step, mesh=mesh, in_specs=(P(), P(), P(train.AXIS)), out_specs=P())
    jaxpr = jax.make_jaxpr(mapped)(params, others, js.data.collate([cloud], 0.5, shards=devices))
    sizes = collections.defaultdict(list)
    for scope, size in _collectives(jaxpr.jaxpr, ""):
        backward = "transpose" in scope
        if "BatchNorm" in scope:
            sizes[f"batch norm, {'backward' if backward else 'forward'}"].append(size)
        else:
            sizes["other gradients" if backward else "loss and fault"].append(size)
    return {purpose: (len(own), sum(own)) for purpose, own in sizes.items()}


def _collectives(jaxpr: Jaxpr, outer: str) -> Iterator[tuple[str, int]]:
    for equation in jaxpr.eqns:
        scope = f"{outer}/{equation.source_info.name_stack}"
        if equation.primitive.name.startswith("psum"):
            arrays: list[Any] = [operand.aval for operand in equation.invars]
            yield scope, sum(array.size * array.dtype.itemsize for array in arrays)
        for inner in jaxprs_in_params(equation.params):
            yield from _collectives(inner, scope)


if __name__ == "__main__":
    for devices in (8, 64):
        for purpose, (calls, size) in count(devices).items():
            print(f"{devices:3} devices  {purpose:22} {calls:3} all-reduces  {size:12,} bytes")
