"""The data-parallel training and prediction steps."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import nnx
from jax.flatten_util import ravel_pytree
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

from jaxsparse.data import Batch, CapacityPlan
from jaxsparse.errors import CapacityError, SparseError
from jaxsparse.kernels.primitive import varying_axes
from jaxsparse.tensor import Fault, check, expand_shard, squeeze_shard
from jaxsparse.tensor.census import makes_new_sites
from jaxsparse.train.task import Batches, Task


class _State(NamedTuple):
    params: Any
    others: Any  # Running statistics and random state.
    optimizer: Any


@dataclasses.dataclass
class _Pass:
    """Training or prediction.

    Attributes:
      run: the compiled step, from the state and the batches to its result and fault.
      forward: likewise, for one device's share and with no update.
      plan: the rows that the batches' own capacities do not cover.
      started: whether it has had a batch.
    """

    run: Any
    forward: Callable[[_State, Batches], Any]
    plan: CapacityPlan
    started: bool = False


class Trainer:
    """Trains a model on a mesh with one axis, replicating its state.

    The state is a copy; `update_model` writes it back. The rows of voxel sets with new sites are
    counted on the first batch. After an overflow they are counted again, and the step repeats.

    Args:
      model: whatever the task takes.
      optimizer: an optax optimizer, or None to predict only.
      mesh: from `make_mesh`. Batches need as many shards as it has devices.
      task: such as `Segmentation`.
    """

    def __init__(
        self,
        model: nnx.Module,
        optimizer: optax.GradientTransformation | None,
        mesh: Mesh,
        task: Task,
    ) -> None:
        if len(mesh.axis_names) != 1:
            raise SparseError(f"the mesh must have one axis, not {mesh.axis_names}")
        self.model, self.mesh, self.task, self._optimizer = model, mesh, task, optimizer
        self._axis = axis = mesh.axis_names[0]

        def make_pass(training: bool) -> _Pass:
            view = nnx.clone(model)
            view.train() if training else view.eval()
            graph = nnx.graphdef(view)

            def forward(state: _State, batches: Batches) -> Any:
                own = nnx.merge(graph, state.params, state.others, copy=True)
                return task.loss(own, batches, None) if training else task.predict(own, batches)

            def predict(state: _State, batches: Batches) -> Any:
                return expand_shard(forward(state, squeeze_shard(batches)))

            # The state is not donated, so the old one stays whole until a step has proved good.
            run = functools.partial(self._update, graph) if training else predict
            specs: dict[str, Any] = {
                "in_specs": (P(), P(axis)),
                "out_specs": P() if training else P(axis),
            }
            # It is made from one batch. In evaluation that is one sample a device, and varies more.
            plan = CapacityPlan(headroom=0.2 if training else 0.5)
            return _Pass(jax.jit(jax.shard_map(run, mesh=mesh, **specs)), forward, plan)

        self._training, self._predicting = make_pass(True), make_pass(False)
        params, others = nnx.state(model, nnx.Param, ...)
        state = _State(params, others, None if optimizer is None else optimizer.init(params))
        self._state = jax.device_put(state, NamedSharding(mesh, P()))

    def step(self, *batches: Batch) -> float:
        """Takes one step, on a batch for each of a sample's clouds, and returns its loss.

        A fault, and a loss or gradient that is not finite, raise and leave the state as it was.
        """
        if self._optimizer is None:
            raise SparseError("this Trainer has no optimizer")
        self.task.check(batches)
        state, loss, finite = self._with_enough_rows(self._training, batches)
        if not np.isfinite(loss):
            raise FloatingPointError(f"the loss is {loss}")
        if not finite:
            raise FloatingPointError("a gradient is not finite")
        self._state = state
        return float(loss)

    def predict(self, *batches: Batch) -> Any:
        """Returns the task's arrays, such as logits, with a shard axis, in evaluation mode."""
        arrays = jax.device_get(self._with_enough_rows(self._predicting, batches))
        if not all(np.isfinite(array).all() for array in jax.tree.leaves(arrays)):
            raise FloatingPointError("a prediction is not finite")
        return arrays

    def update_model(self) -> None:
        """Copies the parameters, running statistics and random state into the model."""
        state = self._state.params, self._state.others
        nnx.update(self.model, *jax.tree.map(_uncommitted, state))

    def _with_enough_rows(self, step: _Pass, batches: Batches) -> Any:
        if any(batch.origin.shape[:-2] != (self.mesh.size,) for batch in batches):
            raise SparseError(
                f"collate the batch with shards={self.mesh.size}, one for each device"
            )

        counted = functools.partial(step.forward, self._state)
        if not step.started and makes_new_sites(counted, batches):
            step.plan.grow_for(counted, batches)
        step.started = True
        placed = jax.device_put(batches, NamedSharding(self.mesh, P(self._axis)))
        while True:
            result, fault = step.run(self._state, step.plan.apply(placed))
            try:
                check(fault)
            except CapacityError:
                if not step.plan.grow_for(counted, batches):
                    raise  # The rows were reserved, so the model names a capacity of its own.
            else:
                return result

    def _update(self, graph: Any, state: _State, batches: Batches) -> tuple[Any, Fault]:
        assert self._optimizer is not None
        batches = squeeze_shard(batches)

        def objective(params: Any) -> tuple[jax.Array, Any]:
            model = nnx.merge(graph, params, state.others, copy=True)
            loss, fault = self.task.loss(model, batches, self._axis)
            return loss, (nnx.state(model, nnx.Not(nnx.Param)), fault)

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


def _uncommitted(x: jax.Array) -> jax.Array:
    """Returns a copy that is tied to no device, as the arrays of a new model are."""
    if jnp.issubdtype(x.dtype, jax.dtypes.prng_key):
        data = _uncommitted(jax.random.key_data(x))
        return jax.random.wrap_key_data(data, impl=jax.random.key_impl(x))
    return jnp.asarray(np.array(x))
