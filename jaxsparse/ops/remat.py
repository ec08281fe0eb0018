"""A checkpoint policy that keeps geometry."""

from typing import Any

from jax.extend.core import Primitive

from jaxsparse.kernels.kernel_map import invert_map_p, kernel_map_p
from jaxsparse.kernels.neighbours import farthest_p, nearest_p
from jaxsparse.kernels.segments import segments_p
from jaxsparse.kernels.sort import sort_p
from jaxsparse.kernels.unique import unique_p

_GEOMETRY = {
    k.primitive
    for k in (sort_p, unique_p, kernel_map_p, invert_map_p, segments_p, nearest_p, farthest_p)
}


def save_maps(primitive: Primitive, *_: Any, **__: Any) -> bool:
    """A `policy` for `jax.checkpoint` and `nnx.remat` that saves voxel sets and kernel maps.

    XLA does not merge equal calls across a checkpoint, so without it every block would build its
    maps again in the backward pass.

    Examples:
      >>> x = js.SparseTensor([[1.0], [10.0], [100.0]], [[0, 0], [0, 1], [0, 4]])
      >>> block = jax.checkpoint(lambda kernel: js.conv(x, kernel), policy=js.save_maps)
      >>> jax.grad(lambda kernel: block(kernel).feats.sum())(np.ones((3, 1, 1))).ravel().tolist()
      [1.0, 111.0, 10.0]
    """
    return primitive in _GEOMETRY
