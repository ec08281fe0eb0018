"""Losses that are exact over the rows of all devices."""

from collections.abc import Hashable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

from jaxsparse.data import Batch
from jaxsparse.errors import SparseError
from jaxsparse.extend import common_layout, require_tensor
from jaxsparse.kernels.primitive import accumulator
from jaxsparse.ops.mapped_axes import refuse_untracked_gradient, shared_axis
from jaxsparse.tensor import TensorField
from jaxsparse.tensor.arguments import static_int


def global_mean(
    values: jax.Array, mask: jax.Array, *, axis_name: Hashable | None = None
) -> jax.Array:
    """Returns the mean of the values that `mask` selects on any device, or 0 if there is none.

    Its gradient for replicated parameters is already the global one, so it needs no `pmean`. Under
    `pmap`, or with `check_vma=False`, JAX would not sum that gradient, and asking for it raises.

    Args:
      values: of any shape.
      mask: booleans that broadcast to that shape.
      axis_name: an axis of `shard_map`, or a tuple of them. The default is those that split the
        values, and `()` gives this device's own mean, as does a call outside `shard_map`.

    Examples:
      >>> float(train.global_mean(np.array([1.0, 3.0, 50.0]), np.array([True, True, False])))
      2.0
    """
    count = jnp.broadcast_to(mask, values.shape).sum()
    return global_ratio(jnp.where(mask, values, 0).sum(), count, axis_name)


def global_ratio(total: jax.Array, count: jax.Array, axis_name: Hashable | None) -> jax.Array:
    """`global_mean`, from each device's sum and count."""
    if (axis := shared_axis(axis_name, (total, count))) is not None:
        total, count = jax.lax.psum((refuse_untracked_gradient(total, axis), count), axis)
    return total / jnp.maximum(count, 1)


def cross_entropy(
    logits: TensorField | jax.Array,
    labels: Batch | jax.Array,
    *,
    axis_name: Hashable | None = None,
    smoothing: float = 0.0,
    class_weights: Sequence[float] | None = None,
    ignore_label: int | None = None,
) -> jax.Array:
    """Returns the mean cross-entropy over the rows whose label is 0 or more; 0 if there is none.

    A label that is no class, and logits on other points than the batch's, raise. In a trace they
    make the loss and its gradient NaN, as a fault in the logits does.

    Args:
      logits: a `TensorField` with features [N, classes], or an array [..., classes].
      labels: for a field, the `Batch` on whose points it lies; for an array, int [...].
      axis_name: as in `global_mean`. By default the mean is over the rows of all devices.
      smoothing: the share of the target that the wrong classes divide among them.
      class_weights: one for each class. The mean is then weighted by each row's label.
      ignore_label: a label whose rows do not count either, such as 255.

    Examples:
      >>> batch = js.data.collate([js.data.PointCloud(np.eye(3), np.zeros((3, 2)), [0, 1, 255])])
      >>> logits = batch.points  # stands for model(batch.points)
      >>> print(f"{train.cross_entropy(logits, batch, ignore_label=255):.3f}")
      0.693
    """
    scores, truth = checked_scores(logits, labels, ignore_label)
    known, classes = truth >= 0, scores.shape[-1]
    losses = optax.softmax_cross_entropy_with_integer_labels(scores, jnp.maximum(truth, 0))
    if smoothing and classes > 1:
        wrong = (-jax.nn.log_softmax(scores).sum(axis=-1) - losses) / (classes - 1)
        losses = (1 - smoothing) * losses + smoothing * wrong
    if class_weights is None:
        return global_mean(losses, known, axis_name=axis_name)
    weights = jnp.asarray(checked_weights(class_weights, classes), losses.dtype)[truth]
    total = global_mean(weights, known, axis_name=axis_name)
    return global_mean(weights * losses, known, axis_name=axis_name) / jnp.where(total, total, 1)


def checked_scores(logits: Any, labels: Any, ignore_label: int | None) -> tuple[Any, jax.Array]:
    """Returns a loss's arguments as arrays. Rows that do not count have zeros and the label -1."""
    scores, truth, faulty = _paired(logits, labels)
    truth = _checked_labels(truth, scores.shape, ignore_label)
    # A factor, unlike a selection, reaches the gradient.
    poison = jnp.where(faulty | (truth >= scores.shape[-1]).any(), jnp.nan, 1)
    scores = jnp.where(truth[..., None] >= 0, scores, 0)
    return scores.astype(accumulator(scores.dtype)) * poison, truth


def checked_weights(weights: Sequence[float], classes: int) -> tuple[float, ...]:
    if np.shape(weights) != (classes,) or not all(0 <= weight < np.inf for weight in weights):
        raise SparseError(f"class_weights must be {classes} numbers of 0 or more; got {weights}")
    return tuple(map(float, weights))


def _paired(logits: Any, labels: Any) -> tuple[Any, Any, Any]:
    """Returns the logits and the labels as arrays, and whether a fault has come with them."""
    if isinstance(labels, Batch):
        advice = (
            " A batch's labels are for its points. Pass the logits there as a tensor, not its "
            ".feats, and read those of voxels with js.devoxelize(logits, batch.points). With one "
            "label for each cloud, pass batch.labels."
        )
        field = require_tensor(logits, TensorField, "a loss with a Batch", advice)
        if labels.labels is None:
            raise SparseError("this batch has no labels. Give each PointCloud its labels.")
        points = require_tensor(labels.points, TensorField, "a loss")
        layout = common_layout(field.layout, points.layout, "a loss")
        return field.feats, labels.labels, layout.fault.occurred
    if not (hasattr(logits, "shape") and hasattr(labels, "shape")):
        raise SparseError(
            "a loss takes a TensorField and its Batch, or two arrays such as a tensor's "
            f".feats and labels in the same rows; not {type(logits).__name__} and "
            f"{type(labels).__name__}"
        )
    return logits, labels, False


def _checked_labels(labels: Any, shape: tuple[int, ...], ignore_label: int | None) -> jax.Array:
    """Returns labels for logits of this shape as int32, negative where they do not count."""
    if not shape or labels.shape != shape[:-1]:
        raise SparseError(
            f"logits of shape {shape} need labels of shape {shape[:-1]}, not {labels.shape}. A "
            "batch's labels are for its points: read the logits of voxels there, with "
            "js.devoxelize(logits, batch.points)."
        )
    if not jnp.issubdtype(labels.dtype, jnp.integer):
        raise SparseError(f"labels must be integers, not {labels.dtype}")
    ignored = -1 if ignore_label is None else static_int(ignore_label, "ignore_label", None)
    if not isinstance(labels, jax.core.Tracer) and getattr(labels, "is_fully_addressable", True):
        given = np.asarray(labels, np.int64)
        advice = "To leave its rows out, pass it as ignore_label."
        require_known(given[(given >= 0) & (given != ignored)], shape[-1], advice)
    labels = jnp.asarray(labels).astype(jnp.int32)
    return jnp.where(labels == ignored, -1, labels)


def require_known(
    labels: np.ndarray, classes: int, advice: str = "The label to ignore is -1."
) -> None:
    if (bad := labels[(labels < -1) | (labels >= classes)]).size:
        raise SparseError(f"label {bad[0]} is none of the {classes} classes. {advice}")
