"""Report versions and devices, and check each native kernel against its portable twin."""

import importlib.metadata
import platform
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxsparse import __version__
from jaxsparse.errors import BackendError, SparseError
from jaxsparse.kernels import conv, gather_scatter, native, norm
from jaxsparse.kernels.backends import backend, current_backend
from jaxsparse.kernels.kernel_map import Window, invert_map, kernel_map
from jaxsparse.kernels.merge_moments import merge_moments, table_row
from jaxsparse.kernels.segment_argmax import segment_argmax
from jaxsparse.kernels.segments import segments
from jaxsparse.kernels.sort import sort
from jaxsparse.kernels.unique import unique

TOLERANCE = 1e-5  # Of the largest difference over the largest value. Integers must be equal.


def run() -> int:
    """Prints the report. Returns 0 if every kernel passed."""
    print(f"jaxsparse {__version__} on Python {platform.python_version()}, {platform.platform()}")
    packages = "jax", "jaxlib", "flax", "optax", "numpy"
    print(", ".join(f"{name} {importlib.metadata.version(name)}" for name in packages))
    devices = jax.devices()
    print(f"devices: {len(devices)} x {devices[0].device_kind}")
    try:
        print(f"back end: {current_backend()}")
        module = native.cpu_module()
    except (BackendError, SparseError) as error:
        print(f"FAILED: {error}")
        return 1
    print(
        f"CPU kernels: built for jaxlib {module.jaxlib_version}, using {module.instruction_set()} "
        f"(this processor runs {', '.join(module.instruction_sets())})"
    )
    print("GPU and TPU kernels: none; those devices run the portable path")

    with jax.default_device(jax.devices("cpu")[0]):
        passed = [_report(name, case) for name, case in cases().items()]
    print("All kernels agree." if all(passed) else f"{passed.count(False)} kernels FAILED.")
    return int(not all(passed))


def cases() -> dict[str, Callable[[], Any]]:
    """Returns a call of each kernel, on rows with NaN padding and channels that fit no vector."""
    rng, rows, cin, cout = np.random.default_rng(0), 300, 19, 37
    cells = np.unravel_index(rng.choice(2 * 8**3, rows, replace=False), (2, 8, 8, 8))
    coords = (np.column_stack(cells) - [0, 4, 4, 4]).astype(np.int32)
    coords[::7, 0] = -1
    mask, window = coords[:, :1] >= 0, Window((3,) * 3, (1,) * 3, (1,) * 3, (1,) * 3)

    def features(channels: int) -> jax.Array:
        return jnp.asarray(np.where(mask, rng.normal(size=(rows, channels)), np.nan), jnp.float32)

    def whole(values: jax.Array) -> jax.Array:
        """In bfloat16, as small integers: their sums are exact, so all kernels round alike."""
        return jnp.rint(values).astype(jnp.bfloat16)

    x, other, grad, clean = features(cin), features(cin), features(cout), jnp.bool_(False)
    kernel = jnp.asarray(rng.normal(size=(27, cin, cout)), jnp.float32)
    weights = jnp.asarray(rng.normal(size=(27, rows)), jnp.float32)
    voxels, live = jnp.asarray(coords), jnp.asarray(mask)
    with backend("portable"):
        forth = kernel_map(voxels, voxels, window)
        back = invert_map(forth, rows)
        table = jnp.stack([table_row(*norm.moments(a, live), voxels[1] + 4) for a in (x, other)])
    return {
        "sort": lambda: sort(voxels),
        "unique": lambda: unique(voxels // jnp.array([1, 2, 2, 2]), rows),
        "kernel_map": lambda: kernel_map(voxels, voxels, window),
        "invert_map": lambda: invert_map(forth, rows),
        "conv": lambda: (
            conv.conv(x, kernel, forth, back, clean),
            conv.conv(whole(x[:, 1:]), whole(kernel[:, 1:]), forth, back, clean),
            conv.conv_p(grad, kernel, back, forth, clean, transposed=True, precision=None),
        ),
        "conv_kernel_grad": lambda: [
            conv.kernel_grad_p(*factors, forth, back, clean, precision=None)
            for factors in ((x, grad), (whole(x), whole(grad)))
        ],
        "segments": lambda: segments(forth, rows),
        "gather": lambda: gather_scatter.gather(x, weights, forth),
        "scatter": lambda: gather_scatter.scatter(x, weights, forth, rows),
        "segment_argmax": lambda: segment_argmax(x, forth, rows),
        "moments": lambda: norm.moments(x, live),
        "sums": lambda: [norm.sums_p(other, x, x[1], live, *gate) for gate in ([], [x[2:4]])],
        "merge_moments": lambda: merge_moments(table, jnp.ones(2, bool), cin, 1),
    }


def _report(name: str, case: Callable[[], Any]) -> bool:
    try:
        with backend("native"):
            got = jax.tree.leaves(jax.device_get(case()))
        with backend("portable"):
            expected = jax.tree.leaves(jax.device_get(case()))
    except jax.errors.JaxRuntimeError as error:
        print(f"  {name:<17} FAILED: {error}")
        return False
    difference = np.max([_difference(a, b) for a, b in zip(got, expected, strict=True)])
    passed = bool(difference <= TOLERANCE)
    print(f"  {name:<17} {'ok' if passed else 'FAILED'}  (differs by {difference:.1e})")
    return passed


def _difference(got: np.ndarray, expected: np.ndarray) -> float:
    exact = expected.dtype.kind == "i"
    got, expected = got.astype(np.float64), expected.astype(np.float64)
    return float(np.abs(got - expected).max() / (1 if exact else np.abs(expected).max()))
