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
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

from jaxsparse.data import Batch
from jaxsparse.errors import CapacityError, SparseError
from jaxsparse.kernels.primitive import accumulator, varying_axes
from jaxsparse.tensor import Fault, check, expand_shard, squeeze_shard
from jaxsparse.tensor.layout import Stride

_MAX_GROWTHS = 16  # Within one step. Each stride can ask once or twice.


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
    """

    def __init__(
        self, model: nnx.Module, optimizer: optax.GradientTransformation | None, mesh: Mesh
    ) -> None:
        if len(mesh.axis_names) != 1:
            raise SparseError(f"the mesh must have one axis, not {mesh.axis_names}")
        self.model, self.mesh, self._optimizer = model, mesh, optimizer
        self._axis = axis = mesh.axis_names[0]
        self._learned: dict[Stride, int] = {}

        def graph(training: bool) -> Any:
            view = nnx.clone(model)
            view.train() if training else view.eval()
            return nnx.graphdef(view)

        def on_devices(function: Callable[..., Any], out_specs: Any, **options: Any) -> Any:
            mapped = jax.shard_map(
                function, mesh=mesh, in_specs=(P(), P(axis)), out_specs=out_specs
            )
            return jax.jit(mapped, **options)

        self._train = on_devices(
            functools.partial(self._update, graph(True)), P(), donate_argnums=0
        )
        self._predict = on_devices(functools.partial(self._classify, graph(False)), P(axis))

        params, others = nnx.state(model, nnx.Param, ...)
        state = _State(params, others, None if optimizer is None else optimizer.init(params))
        self._state = jax.device_put(jax.tree.map(jnp.copy, state), NamedSharding(mesh, P()))

    def step(self, batch: Batch) -> float:
        """Takes one step and returns its loss.

        After an overflow it reserves more rows and repeats the step. Any other fault, and a loss
        that is not finite, raise and leave the state as it was.
        """
        if self._optimizer is None:
            raise SparseError("this Trainer has no optimizer")
        if batch.labels is None or batch.labels.shape != batch.points.batch.shape:
            raise SparseError("a training batch needs a label for each point")

        def attempt(batch: Batch) -> tuple[jax.Array, Fault]:
            self._state, loss, fault = self._train(self._state, batch)
            return loss, fault

        loss = float(self._with_enough_rows(attempt, batch))
        if not np.isfinite(loss):
            raise FloatingPointError(f"the loss is {loss}")
        return loss

    def predict(self, batch: Batch) -> np.ndarray:
        """Returns each row's most likely class, [shards, N], in evaluation mode."""
        return np.asarray(self._with_enough_rows(lambda b: self._predict(self._state, b), batch))

    def update_model(self) -> None:
        """Copies the parameters, running statistics and random state into the model."""
        state = self._state.params, self._state.others
        nnx.update(self.model, *jax.tree.map(_uncommitted, state))

    def _with_enough_rows(self, run: Callable[[Batch], Any], batch: Batch) -> Any:
        if batch.origin.shape[:-2] != (self.mesh.size,):
            raise SparseError(
                f"collate the batch with shards={self.mesh.size}, one for each device"
            )
        batch = jax.device_put(batch, NamedSharding(self.mesh, P(self._axis)))
        for growths in range(_MAX_GROWTHS + 1):
            planned = batch.points.capacities
            larger = {s: max(rows, planned.get(s, 0)) for s, rows in self._learned.items()}
            result, fault = run(
                dataclasses.replace(batch, points=batch.points.with_capacities(larger))
            )
            try:
                check(fault)
                break
            except CapacityError as error:
                # If the rows were reserved already, the model names a capacity of its own.
                if growths == _MAX_GROWTHS or error.needed <= (planned | larger).get(
                    error.stride, 0
                ):
                    raise
                self._learned[error.stride] = error.needed + error.needed // 8
        return result

    def _update(self, graph: Any, state: _State, batch: Batch) -> tuple[_State, jax.Array, Fault]:
        assert self._optimizer is not None
        batch = squeeze_shard(batch)

        def objective(params: Any) -> tuple[jax.Array, Any]:
            model = nnx.merge(graph, params, state.others, copy=True)
            logits = model(batch.points)
            loss = segmentation_loss(logits.feats, batch.labels, self._axis)
            return loss, (nnx.state(model, nnx.Not(nnx.Param)), logits.fault)

        (loss, (others, fault)), grads = jax.value_and_grad(objective, has_aux=True)(state.params)
        # Batch norm that is not synced leaves each device with running statistics of its own.
        others = jax.tree.map(
            lambda x: jax.lax.pmean(x, self._axis) if varying_axes(x) else x, others
        )
        updates, optimizer = self._optimizer.update(grads, state.optimizer, state.params)
        updated = _State(optax.apply_updates(state.params, updates), others, optimizer)

        fault = fault.reduce(self._axis)
        good = ~fault.occurred & jnp.isfinite(loss)
        return jax.tree.map(lambda new, old: jnp.where(good, new, old), updated, state), loss, fault

    def _classify(self, graph: Any, state: _State, batch: Batch) -> tuple[jax.Array, Fault]:
        logits = nnx.merge(graph, state.params, state.others, copy=True)(
            squeeze_shard(batch).points
        )
        return expand_shard((logits.feats.argmax(axis=1), logits.fault))


def _uncommitted(x: jax.Array) -> jax.Array:
    """Returns a copy that is tied to no device, as the arrays of a new model are."""
    if jnp.issubdtype(x.dtype, jax.dtypes.prng_key):
        data = _uncommitted(jax.random.key_data(x))
        return jax.random.wrap_key_data(data, impl=jax.random.key_impl(x))
    return jnp.asarray(np.array(x))
