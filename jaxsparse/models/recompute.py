"""Recomputing a block in the backward pass, in a way that XLA cannot undo."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
from flax import nnx

from jaxsparse.extend import assume_sorted, is_sorted, unchecked_tensor
from jaxsparse.kernels.barrier import never
from jaxsparse.tensor import Fault, Grid, SparseTensor


def recomputed(
    forward: Callable[..., SparseTensor], block: nnx.Module, x: SparseTensor, *constants: Any
) -> SparseTensor:
    """Returns `forward(block, x, *constants)`, on x's voxels, and keeps only x for the gradient.

    `jax.checkpoint` saves no memory on a CPU: XLA drops its barrier, then merges the second
    computation with the first or runs it just as early. Here the second one reads the incoming
    gradient, so it has to wait for it. Its coords are the same values, so its maps are still merged
    with the first's. Like any `custom_vjp`, this has no forward-mode derivative. The constants get
    no gradient.

    Both computations start from the same state, and so make the same random draws. The block keeps
    the state that the first one leaves.
    """
    graph, state = nnx.split(block)
    in_order = is_sorted(x.grid)  # `custom_vjp` flattens the grid, which then forgets this.

    def pure(state: Any, feats: jax.Array, grid: Grid, constants: Any) -> Any:
        copy = nnx.merge(graph, state, copy=True)
        y = forward(copy, unchecked_tensor(feats, assume_sorted(grid, in_order)), *constants)
        return y.feats, (y.fault, nnx.state(copy, nnx.Not(nnx.Param)))

    def backward(saved: Any, cotangents: Any) -> Any:
        (state, feats, grid, constants), (grad, _) = saved, cotangents
        grid = dataclasses.replace(grid, fault=_after(grad, grid.fault))
        again = functools.partial(pure, grid=grid, constants=constants)
        _, pullback, _ = jax.vjp(again, state, feats, has_aux=True)
        return *pullback(grad), None, None

    run = jax.custom_vjp(pure)
    run.defvjp(lambda *arguments: (pure(*arguments), arguments), backward)
    feats, (fault, after) = run(state, x.feats, x.grid, constants)
    nnx.update(block, jax.lax.stop_gradient(after))
    return unchecked_tensor(feats, dataclasses.replace(x.grid, fault=fault))


def _after(array: jax.Array, fault: Fault) -> Fault:
    """Returns the same fault, as a value that depends on the array. Every convolution reads it."""
    return jax.tree.map(lambda state: state | never(array), fault)
