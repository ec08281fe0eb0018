"""The Lovász-softmax loss (Berman, Triki and Blaschko, CVPR 2018), exact across devices."""

from collections.abc import Hashable

import jax
import jax.numpy as jnp

from jaxsparse.data import Batch
from jaxsparse.kernels.indexing import put_rows
from jaxsparse.kernels.sort import sort
from jaxsparse.ops.mapped_axes import shared_axis
from jaxsparse.tasks.losses import checked_scores, global_ratio
from jaxsparse.tensor import TensorField

_ONE = 0x3F800000  # Its bits in float32. Those of smaller numbers, down to 0, are in their order.


def lovasz_softmax(
    logits: TensorField | jax.Array,
    labels: Batch | jax.Array,
    *,
    axis_name: Hashable | None = None,
    ignore_label: int | None = None,
) -> jax.Array:
    """Returns a convex stand-in for 1 - IoU, as a mean over the classes that the labels have.

    The arguments are those of `cross_entropy`, to which it is usually added. It ranks the errors of
    all devices' rows together: each device sorts a share of the classes.

    Examples:
      >>> logits, labels = np.zeros((3, 2), "f4"), np.array([0, 1, -1])  # -1 is ignored
      >>> round(float(train.lovasz_softmax(logits, labels)), 3)
      0.5
    """
    scores, truth = checked_scores(logits, labels, ignore_label)
    classes, truth = scores.shape[-1], truth.ravel()
    positive = truth == jnp.arange(classes)[:, None]
    chances = jax.nn.softmax(scores.reshape(-1, classes)).T
    errors = jnp.where(positive, 1 - chances, chances)

    # One word holds a row's rank and whether it is of the class. Ignored rows rank last.
    bits = jax.lax.stop_gradient(errors).astype(jnp.float32).view(jnp.int32).clip(0, _ONE)
    words = 2 * jnp.where(truth >= 0, _ONE - bits, _ONE + 1) + positive
    if (axis := shared_axis(axis_name, (scores, truth))) is None:
        weights, present = _increments(words)
    else:
        words = jnp.pad(words, [(0, -classes % jax.lax.axis_size(axis)), (0, 0)])
        weights, present = _increments(jax.lax.all_to_all(words, axis, 0, 1, tiled=True))
        weights = jax.lax.all_to_all(weights, axis, 1, 0, tiled=True)[:classes]
    total = (jnp.where(truth >= 0, weights, 0) * errors).sum()
    return global_ratio(total, present, () if axis is None else axis)


@jax.jit
def _increments(words: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Returns what each error adds to 1 - IoU in its turn, and the number of classes present."""
    of_class = jnp.repeat(jnp.arange(len(words), dtype=jnp.int32), words.shape[1])
    order = sort(jnp.column_stack([of_class, words.ravel() >> 1]))
    positive = (words.ravel()[order] & 1).reshape(words.shape)
    count, passed = positive.sum(axis=1, keepdims=True), jnp.cumsum(positive, axis=1)
    union = (count + jnp.arange(1, words.shape[1] + 1) - passed).astype(jnp.float32)
    # In closed form: among a million rows, differences of the IoU would be mostly rounding.
    steps = jnp.where(positive, 1, (count - passed) / jnp.maximum(union - 1, 1)) / union
    weights = put_rows(jnp.zeros_like(steps).ravel(), order, steps.ravel())
    return weights.reshape(words.shape), (count > 0).sum()
