"""Dropout with its own draws on each device."""

import functools
from typing import Any

import jax
from flax import nnx

from jaxsparse.ops.mapped_axes import split_axes
from jaxsparse.tensor import Tensor


class Dropout(nnx.Dropout):
    """`nnx.Dropout` that also takes a `SparseTensor` or a `TensorField`.

    Inside `shard_map` it folds the device's index into the key, along each axis that splits the
    input. So the random state stays replicated, and devices still drop different entries.

    Examples:
      >>> x = js.SparseTensor(np.ones((2, 4)), [[0, 0, 0, 0], [0, 0, 0, 1]])
      >>> set(nn.Dropout(0.5, rngs=nnx.Rngs(0))(x).feats.ravel().tolist()) <= {0, 2}
      True
    """

    frozen = False  # Set by `freeze`.

    def __call__(self, inputs: Any, *, deterministic: bool | None = None, rngs: Any = None) -> Any:
        """Drops entries of features [N, C], or of an array of any shape."""
        if self.frozen:
            return inputs
        if isinstance(inputs, Tensor):
            call = functools.partial(Dropout.__call__, self, deterministic=deterministic, rngs=rngs)
            return inputs.replace(feats=call(inputs.feats))

        off = self.deterministic if deterministic is None else deterministic
        rngs = self.rngs if rngs is None else rngs
        if not off and rngs is not None and 0 < self.rate < 1 and (axes := split_axes(inputs)):
            stream = rngs[self.rng_collection] if isinstance(rngs, nnx.Rngs) else rngs
            key = stream() if isinstance(stream, nnx.RngStream) else stream
            rngs = jax.random.fold_in(key, jax.lax.axis_index(axes))
        return super().__call__(inputs, deterministic=deterministic, rngs=rngs)


class DropPath(Dropout):
    """Zeroes whole rows of a residual branch, and scales the others up: `x + drop(branch(x))`.

    As in Point Transformer V3, each voxel or point is drawn by itself.

    Examples:
      >>> x = js.SparseTensor(np.ones((2, 4)), [[0, 0, 0, 0], [0, 0, 0, 1]])
      >>> drop = nn.DropPath(0.5, rngs=nnx.Rngs(0))
      >>> all(row in ([0] * 4, [2] * 4) for row in drop(x).feats.tolist())
      True
    """

    def __init__(self, rate: float, **options: Any) -> None:
        super().__init__(rate, broadcast_dims=(-1,), **options)
