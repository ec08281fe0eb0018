"""The order of voxels or points along a space-filling curve."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxsparse.errors import SparseError
from jaxsparse.extend import Tensor, require_tensor
from jaxsparse.kernels.indexing import take_rows
from jaxsparse.kernels.sort import sort
from jaxsparse.tensor.arguments import PerAxis, as_int32, one_of, per_axis

CURVES = ("z", "z-trans", "hilbert", "hilbert-trans")
_LEVELS = 8  # Of the curve, in each of a code's four words.


def curve_order(
    x: Tensor[Any], curve: Any = "z", *, depth: Any = None, origin: PerAxis | None = None
) -> jax.Array:
    """Returns int32 [N]: the rows by sample and then along a curve, with padding last.

    Args:
      x: 3-D voxels, or points. Points of one cell keep their order.
      curve: "z", "z-trans", "hilbert" or "hilbert-trans", or a place in that list, which may be
        traced. The "trans" curves exchange x and y.
      depth: an int, or one for each sample. The curve fills a cube of 2^depth cells a side, which
        decides how a Hilbert curve is turned. It is raised to the least that holds the sample,
        which is also the default.
      origin: the cube's low corner. The default is each sample's least cell on each axis.

    Examples:
      >>> x = js.SparseTensor(np.ones((3, 1)), [[0, 3, 3, 3], [0, 0, 0, 0], [0, 1, 1, 1]])
      >>> js.curve_order(x, "z").tolist()
      [1, 2, 0]
    """
    layout = require_tensor(x, Tensor, "curve_order").layout
    if layout.ndim != 3:
        raise SparseError(f"curve_order needs 3-D voxels or points, not {layout.ndim}-D ones")
    if isinstance(curve, str):
        one_of(curve, "curve", CURVES)
        curve = CURVES.index(curve)
    elif jnp.ndim(curve) or not (isinstance(curve, jax.core.Tracer) or 0 <= curve < len(CURVES)):
        raise SparseError(f"curve must be one of {', '.join(CURVES)}, or 0 to 3; got {curve}")
    depth = as_int32(0 if depth is None else depth, "depth")
    if depth.shape not in ((), (x.batch_size,)):
        raise SparseError(f"depth must be an int, or [{x.batch_size}]; got shape {depth.shape}")
    corner = None if origin is None else per_axis(origin, 3, "origin", None)
    cells = cells_from(x, corner)
    return _order(cells, x.batch, as_int32(curve, "curve"), depth, x.batch_size)


def cells_from(x: Tensor[Any], origin: tuple[int, ...] | None = None) -> jax.Array:
    """Returns uint32 [N, D]: the cells less the origin or their sample's least; 0 on padding."""
    cells = jnp.floor(jax.lax.stop_gradient(x.layout.places)).astype(jnp.int32)
    if origin is None:
        cells -= take_rows(jax.ops.segment_min(cells, x.batch, x.batch_size), x.batch)
    else:
        cells -= np.array(origin, np.int32)
    return jnp.where(x.mask[:, None], cells, 0).astype(jnp.uint32)


def bit_length(values: jax.Array) -> jax.Array:
    """Of uint32 values, as int32."""
    return 32 - jax.lax.clz(values).astype(jnp.int32)


@functools.partial(jax.jit, static_argnums=4)
def _order(
    cells: jax.Array, batch: jax.Array, curve: jax.Array, depth: jax.Array, samples: int
) -> jax.Array:
    needed = bit_length(jax.ops.segment_max(cells.max(axis=1), batch, samples))
    # A Hilbert curve is turned the same way at every third depth.
    depth = jnp.where(depth > needed, needed + (depth - needed) % 3, needed).clip(max=32)
    hilbert, (x, y, z) = curve >= 2, cells.T
    axes = jnp.where(curve % 2 == 1, y, x), jnp.where(curve % 2 == 1, x, y), z
    axes = _turned(axes, take_rows(depth, batch), jnp.where(hilbert, depth.max(), 0))
    words, odd = [], jnp.zeros_like(z)
    for shift in range(32 - _LEVELS, -1, -_LEVELS):
        first, second, third = (_spread(axis >> shift & 0xFF) for axis in axes)
        plain = decoded = first << 2 | second << 1 | third
        for distance in (1, 2, 4, 8, 16):  # Gray's code: each bit is XORed with all higher ones.
            decoded ^= decoded >> distance
        decoded ^= odd * 0xFFFFFF
        odd = decoded & 1
        words.append(jnp.where(hilbert, decoded, plain).astype(jnp.int32))
    return sort(jnp.column_stack([batch, *words]))


def _turned(axes: Any, depth: jax.Array, deepest: jax.Array) -> Any:
    """Skilling's transform (AIP Conference Proceedings 707, 2004), from each row's depth down."""

    def turn(step: jax.Array, axes: Any) -> Any:
        level, axes = deepest - step, list(axes)
        bit = jnp.uint32(1) << level.astype(jnp.uint32)
        below = jnp.where(level < depth, bit - 1, 0)
        for a in range(3):
            is_set = (axes[a] & bit) > 0
            exchanged = jnp.where(is_set, 0, (axes[0] ^ axes[a]) & below)
            axes[0] ^= jnp.where(is_set, below, exchanged)
            axes[a] ^= exchanged
        return tuple(axes)

    return jax.lax.fori_loop(jnp.int32(1), deepest, turn, axes)


def _spread(byte: jax.Array) -> jax.Array:
    """Moves bit i to bit 3i."""
    for shift, mask in ((8, 0x00F00F), (4, 0x0C30C3), (2, 0x249249)):
        byte = (byte | byte << shift) & mask
    return byte
