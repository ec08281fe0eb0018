"""The data-parallel training and prediction steps."""

import dataclasses
import functools
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import nnx
from jax.flatten_util import ravel_pytree
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

from jaxsparse.data import Batch
from jaxsparse.errors import CapacityError, SparseError
from jaxsparse.kernels.primitive import accumulator, varying_axes
from jaxsparse.tensor import Fault, TensorField, check, expand_shard, squeeze_shard
from jaxsparse.tensor.base import require_tensor
from jaxsparse.tensor.layout import Stride


def segmentation_loss(
    logits: jax.Array, labels: jax.Array, axis_name: Hashable | None = None
) -> jax.Array:
    """Returns the mean cross-entropy over the rows whose label is not -1, or 0 if there is none.

    With `axis_name` the mean is over all devices' rows. Its gradient for replicated parameters is
    then already the global one, so it needs no `pmean`.
    """
    known = labels >= 0
    logits = jnp.where(known[:, None], logits, 0).astype(accumulator(logits.dtype))
    losses = optax.softmax_cross_entropy_with_integer_labels(logits, jnp.maximum(labels, 0))
    total, count = jnp.where(known, losses, 0).sum(), known.sum()
    if axis_name is not None:
        total, count = jax.lax.psum((total, count), axis_name)
    return total / jnp.maximum(count, 1)


class _State(NamedTuple):
    params: Any
    others: Any  # Running statistics and random state.
    optimizer: Any


class Trainer:
    """Trains a model from points to logits on a mesh with one axis, replicating its state.

    The state is a copy; `update_model` writes it back.

    Args:
      model: maps a `TensorField` to one with logits in the same rows.
      optimizer: an optax optimizer, or None to predict only.
      mesh: from `make_mesh`. Batches need as many shards as it has devices.

    Attributes:
      num_classes: the width of the logits, once the model has run.
    """

    def __init__(
        self, model: nnx.Module, optimizer: optax.GradientTransformation | None, mesh: Mesh
    ) -> None:
        if len(mesh.axis_names) != 1:
            raise SparseError(f"the mesh must have one axis, not {mesh.axis_names}")
        self.model, self.mesh, self._optimizer = model, mesh, optimizer
        self._axis = axis = mesh.axis_names[0]
        self.num_classes = 0
        self._learned: dict[Stride, int] = {}

        def graph(training: bool) -> Any:
            view = nnx.clone(model)
            view.train() if training else view.eval()
            return nnx.graphdef(view)

        def on_devices(function: Callable[..., Any], training: bool, out_specs: P) -> Any:
            specs: dict[str, Any] = {"in_specs": (P(), P(axis)), "out_specs": out_specs}
            bound = functools.partial(function, graph(training))
            return jax.jit(jax.shard_map(bound, mesh=mesh, **specs))

        # The state is not donated, so the old one stays whole until a step has proved good.
        self._train = on_devices(self._update, True, P())
        self._predict = on_devices(self._classify, False, P(axis))

        params, others = nnx.state(model, nnx.Param, ...)
        state = _State(params, others, None if optimizer is None else optimizer.init(params))
        self._state = jax.device_put(state, NamedSharding(mesh, P()))

    def step(self, batch: Batch) -> float:
        """Takes one step and returns its loss.

        After an overflow it reserves more rows and repeats the step. Any other fault, and a loss or
        gradient that is not finite, raise and leave the state as it was.
        """
        if self._optimizer is None:
            raise SparseError("this Trainer has no optimizer")
        if batch.labels is None or batch.labels.shape != batch.points.batch.shape:
            raise SparseError("a training batch needs a label for each point")
        state, loss, finite = self._with_enough_rows(self._train, batch)
        if (label := np.max(batch.labels, initial=-1)) >= self.num_classes:
            raise SparseError(
                f"the batch has label {label}, but the model has {self.num_classes} classes. The "
                "label to ignore is -1."
            )
        if not np.isfinite(loss):
            raise FloatingPointError(f"the loss is {loss}")
        if not finite:
            raise FloatingPointError("a gradient is not finite")
        self._state = state
        return float(loss)

    def predict(self, batch: Batch) -> np.ndarray:
        """Returns each row's most likely class, [shards, N], in evaluation mode."""
        classes, finite = jax.device_get(self._with_enough_rows(self._predict, batch))
        if not finite.all():
            raise FloatingPointError("a logit is not finite")
        return classes

    def update_model(self) -> None:
        """Copies the parameters, running statistics and random state into the model."""
        state = self._state.params, self._state.others
        nnx.update(self.model, *jax.tree.map(_uncommitted, state))

    def _with_enough_rows(self, run: Callable[[_State, Batch], Any], batch: Batch) -> Any:
        if batch.origin.shape[:-2] != (self.mesh.size,):
            raise SparseError(
                f"collate the batch with shards={self.mesh.size}, one for each device"
            )
        batch = jax.device_put(batch, NamedSharding(self.mesh, P(self._axis)))
        while True:
            planned = batch.points.capacities
            rows = planned | {s: max(n, planned.get(s, 0)) for s, n in self._learned.items()}
            roomy = dataclasses.replace(batch, points=batch.points.with_capacities(rows))
            result, fault = run(self._state, roomy)
            try:
                check(fault)
            except CapacityError as error:
                if error.needed <= rows.get(error.stride, 0):
                    raise  # The rows were reserved, so the model names a capacity of its own.
                self._learned[error.stride] = error.needed + error.needed // 8
            else:
                return result

    def _logits(self, model: Any, batch: Batch) -> TensorField:
        logits = require_tensor(model(batch.points), TensorField, "Trainer, from its model,")
        self.num_classes = logits.feats.shape[1]
        return logits

    def _update(self, graph: Any, state: _State, batch: Batch) -> tuple[Any, Fault]:
        assert self._optimizer is not None
        batch = squeeze_shard(batch)

        def objective(params: Any) -> tuple[jax.Array, Any]:
            model = nnx.merge(graph, params, state.others, copy=True)
            logits = self._logits(model, batch)
            loss = segmentation_loss(logits.feats, batch.labels, self._axis)
            return loss, (nnx.state(model, nnx.Not(nnx.Param)), logits.fault)

        (loss, (others, fault)), grads = jax.value_and_grad(objective, has_aux=True)(state.params)
        # Batch norm that is not synced leaves each device with running statistics of its own.
        others = jax.tree.map(
            lambda x: jax.lax.pmean(x, self._axis) if varying_axes(x) else x, others
        )
        updates, optimizer = self._optimizer.update(grads, state.optimizer, state.params)
        updated = _State(optax.apply_updates(state.params, updates), others, optimizer)
        # As one vector, because XLA would compile a reduction for each parameter.
        finite = jnp.isfinite(jax.lax.optimization_barrier(ravel_pytree(grads)[0]).sum())
        return (updated, loss, finite), fault.reduce(self._axis)

    def _classify(self, graph: Any, state: _State, batch: Batch) -> tuple[Any, Fault]:
        model = nnx.merge(graph, state.params, state.others, copy=True)
        logits = self._logits(model, squeeze_shard(batch))
        result = logits.feats.argmax(axis=1), jnp.isfinite(logits.feats).all()
        return expand_shard((result, logits.fault))


def _uncommitted(x: jax.Array) -> jax.Array:
    """Returns a copy that is tied to no device, as the arrays of a new model are."""
    if jnp.issubdtype(x.dtype, jax.dtypes.prng_key):
        data = _uncommitted(jax.random.key_data(x))
        return jax.random.wrap_key_data(data, impl=jax.random.key_impl(x))
    return jnp.asarray(np.array(x))
