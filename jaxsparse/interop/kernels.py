"""Other libraries' convolution kernels as (*window, Cin, Cout). Transposed ones convert alike."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxsparse.errors import SparseError
from jaxsparse.interop.files import as_numpy
from jaxsparse.ops.windows import kernel_shape
from jaxsparse.tensor.arguments import PerAxis, one_of, per_axis


def minkowski_kernel(kernel: Any, kernel_size: PerAxis) -> np.ndarray:
    """Converts [volume, Cin, Cout], or [Cin, Cout] for one cell. An int size is a 3-D cube.

    For a channelwise kernel [volume, C], pass `kernel[:, None]`.

    Examples:
      >>> js.interop.minkowski_kernel(np.ones((27, 4, 16)), 3).shape
      (3, 3, 3, 4, 16)
    """
    window = kernel_shape(kernel_size)
    axes = range(len(window))
    return np.moveaxis(_unfolded(kernel, window[::-1]), axes, axes[::-1])


def torchsparse_kernel(kernel: Any, kernel_size: PerAxis) -> np.ndarray:
    """Like `minkowski_kernel`. TorchSparse orders the cells otherwise if their number is even.

    Examples:
      >>> js.interop.torchsparse_kernel(np.ones((8, 4, 16)), 2).shape
      (2, 2, 2, 4, 16)
    """
    window = kernel_shape(kernel_size)
    return minkowski_kernel(kernel, window) if math.prod(window) % 2 else _unfolded(kernel, window)


def spconv_kernel(weight: Any, *, strides: PerAxis = 1, layout: str = "OSI") -> np.ndarray:
    """Converts a layer's `weight`.

    Args:
      weight: with 1 to 4 spatial axes.
      strides: the layer's. With a window of one cell and strides of 1, spconv reads the weight's
        memory as [Cin, Cout] whatever its shape says.
      layout: the order of the output, spatial and input axes: "OSI" from spconv 2.2, "SIO" in 1.x,
        and "SOI" in some checkpoints of 2.0 and 2.1.

    Examples:
      >>> js.interop.spconv_kernel(np.ones((16, 3, 3, 3, 4))).shape
      (3, 3, 3, 4, 16)
    """
    one_of(layout, "layout", ("OSI", "SIO", "SOI"))
    stored = as_numpy(weight)
    if not 3 <= stored.ndim <= 6:
        raise SparseError(f"an spconv weight has 3 to 6 axes, unlike shape {stored.shape}")
    kernel = np.moveaxis(stored, {"OSI": 0, "SIO": -1, "SOI": -2}[layout], -1)
    pointwise = max(*kernel.shape[:-2], *per_axis(strides, kernel.ndim - 2, "strides")) == 1
    return stored.reshape(kernel.shape) if pointwise and layout == "OSI" else kernel


def _unfolded(kernel: Any, window: Sequence[int]) -> np.ndarray:
    array, volume = as_numpy(kernel), math.prod(window)
    if array.ndim < 2 or array.shape[:-2] not in ((volume,), () if volume == 1 else None):
        raise SparseError(
            f"a kernel of {volume} cells must be [{volume}, Cin, Cout], not {array.shape}"
        )
    return array.reshape(*window, *array.shape[-2:])
