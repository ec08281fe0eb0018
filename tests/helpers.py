"""Inputs and comparisons that many tests share."""

import gc
import os
import re
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest
from jax.extend.core import jaxprs_in_params
from jax.sharding import Mesh

import jaxsparse as js

ROOT = Path(__file__).parent.parent
# The spacing of each type's numbers near 1, with room for a float32 sum's error.
TOLERANCE = {"float32": 1e-5, "bfloat16": 2**-8, "float16": 2**-11 + 1e-5}


def assert_close(got, expected, tolerance=1e-5):
    """The largest difference, over the largest expected value."""
    got, expected = np.asarray(got, np.float64), np.asarray(expected, np.float64)
    assert got.shape == expected.shape
    assert np.isfinite(expected).all()
    error = np.abs(got - expected).max(initial=0)
    assert error <= tolerance * np.abs(expected).max(initial=0), f"differs by {error}"


def assert_trees_close(got, expected, tolerance=1e-5):
    for a, b in zip(jax.tree.leaves(got), jax.tree.leaves(expected), strict=True):
        assert_close(a, b, tolerance)


def normal(rng, *shape, dtype="float32"):
    return rng.normal(size=shape).astype(jax.numpy.dtype(dtype))


def random_coords(rng, rows, ndim=3, side=8, samples=2, padding=0.2):
    """Distinct voxels on both sides of zero, shuffled, with padding rows that hold rubbish."""
    shape = (samples, *[side] * ndim)
    cells = np.unravel_index(rng.choice(np.prod(shape), rows, replace=False), shape)
    coords = (np.column_stack(cells) - [0, *[side // 2] * ndim]).astype(np.int32)
    dead = rng.random(rows) < padding
    coords[dead, 0] = -1
    coords[dead, 1:] = rng.choice([-(2**31), 0, 1, 2**31 - 1], (dead.sum(), ndim))
    return coords


def with_nan_padding(feats, live):
    return np.where(live[:, None], feats, np.array(np.nan, feats.dtype))


def random_tensor(rng, rows=60, channels=3, ndim=3, stride=1, **options):
    coords = random_coords(rng, rows, ndim, **options)
    feats = with_nan_padding(normal(rng, rows, channels), coords[:, 0] >= 0)
    return js.SparseTensor(feats, coords, options.get("samples", 2), stride)


def random_field(rng, rows=80, channels=3, ndim=3, spread=3.0):
    batch = rng.integers(-1, 2, rows)
    feats, positions = normal(rng, rows, channels), spread * normal(rng, rows, ndim)
    live = batch >= 0
    return js.TensorField(
        with_nan_padding(feats, live), with_nan_padding(positions, live), batch, 2
    )


def line(xs, values, stride=1, y=0, z=0):
    """Voxels along x in sample 0, with one channel."""
    coords = [[0, x, y, z] for x in xs]
    return js.SparseTensor(np.array(values, np.float32)[:, None], coords, 1, stride)


def ones(*window):
    return np.ones((*window, 1, 1), np.float32)


def values(x):
    """The first channel of the live rows."""
    return np.asarray(x.feats)[np.asarray(x.mask), 0].tolist()


def xs_of(x):
    return np.asarray(x.coords)[np.asarray(x.mask), 1].tolist()


def mesh_of(devices):
    if devices > jax.device_count():
        pytest.skip(f"needs {devices} devices")
    return Mesh(np.array(jax.devices()[:devices]), ("data",))


def custom_calls(compiled, kernel):
    return len(re.findall(f'custom_call_target="jaxsparse_(cuda_)?{kernel}"', compiled.as_text()))


def primitives(jaxpr, pattern):
    """Counts the equations whose primitive's name starts with a match, at any depth."""
    return sum(
        bool(re.match(pattern, eqn.primitive.name))
        + sum(primitives(inner, pattern) for inner in jaxprs_in_params(eqn.params))
        for eqn in jaxpr.eqns
    )


def collectives(jaxpr):
    """Counts the collectives before XLA combines any."""
    return primitives(jaxpr, "psum|pm[ai][xn]|all_|ppermute")


def memory_in_use():
    """The live arrays, and the bytes of the resident set. Linux only."""
    gc.collect()
    pages = int(Path("/proc/self/statm").read_text().split()[1])
    return len(jax.live_arrays()), pages * os.sysconf("SC_PAGESIZE")


def run_python(*arguments, cwd=ROOT, check=True, **environment):
    result = subprocess.run(
        [sys.executable, *map(str, arguments)],
        cwd=cwd,
        env=os.environ | {"JAX_PLATFORMS": "cpu"} | environment,
        capture_output=True,
        text=True,
    )
    assert not check or result.returncode == 0, result.stdout + result.stderr
    return result
