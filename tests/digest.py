"""Prints a hash of every kernel's results. Arguments: the cores to use, and how often to repeat."""

import hashlib
import os
import sys

import jax
import numpy as np
from flax import nnx

import jaxsparse as js
from tests.helpers import normal, random_tensor

os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: int(sys.argv[1])])  # Before XLA starts.

rng = np.random.default_rng(0)
x, kernel = random_tensor(rng, 100_000, 19, side=50, padding=0), normal(rng, 3, 3, 3, 19, 21)
grad, index = normal(rng, 100_000, 21), rng.integers(0, 999, 100_000)
rows, norm = normal(rng, 65536, 3), js.nn.BatchNorm(3, rngs=nnx.Rngs(0))


@jax.jit
def convolve(x, kernel, grad, index):
    y, back = jax.vjp(lambda f, k: js.conv(x.replace(feats=f), k).feats, x.feats, kernel)
    scattered = [js.scatter(y, index, 999, reduce) for reduce in ("sum", "mean", "max")]
    z, depthwise = jax.vjp(
        lambda k: js.conv(x, k, feature_group_count=19).feats, kernel[..., :1, :19]
    )
    return y, back(grad), depthwise(z), js.conv(x, kernel, 2), scattered, js.gather(y, index)


@jax.jit
def normalise(rows):
    y, back = jax.vjp(lambda rows: nnx.clone(norm)(rows), rows)
    return y, back(rows * rows)


def digest(tree):
    return hashlib.sha256(b"".join(a.tobytes() for a in jax.tree.leaves(tree))).hexdigest()


print(*{digest(convolve(x, kernel, grad, index)) for _ in range(int(sys.argv[2]))})
print(*{digest(normalise(rows)) for _ in range(10 * int(sys.argv[2]))})
