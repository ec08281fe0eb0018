"""The data-parallel training and prediction steps."""

import dataclasses
import functools
from collections.abc import Callable, Mapping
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
from jaxsparse.data.plan import has_counted
from jaxsparse.errors import CapacityError, SparseError
from jaxsparse.kernels.primitive import varying_axes
from jaxsparse.tensor import Fault, check, expand_shard, squeeze_shard
from jaxsparse.tensor.census import makes_new_sites
from jaxsparse.train.arrays import Named, distribute, from_host, own_shards, to_host, uncommitted
from jaxsparse.train.tasks.base import Batches, Task


class _State(NamedTuple):
    params: Any
    others: Any  # Running statistics and random state.
    optimizer: Any


@dataclasses.dataclass
class _Pass:
    """Training or prediction.

    Attributes:
      run: the compiled step, from the state and the batches to its result, whether that is finite,
        and its fault.
      forward: runs the model on the same pair, for a count of its voxels.
      started: whether it has had a batch.
    """

    run: Any
    forward: Callable[[tuple[_State, Batches]], None]
    started: bool = False


class Trainer:
    """Trains a model on a mesh with one axis, replicating its state.

    The state is a copy; `update_model` writes it back. The rows of voxel sets with new sites are
    counted on the first batch. After an overflow they are counted again, and the step repeats.

    Args:
      model: whatever the task takes.
      optimizer: an optax optimizer, or None to predict only.
      mesh: from `make_mesh`. Batches need a shard for each of its devices in this process.
      task: such as `Segmentation`.

    Attributes:
      model: as given; so are `mesh` and `task`.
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
        if optimizer is not None and not hasattr(optimizer, "init"):
            raise SparseError(
                "the optimizer must be optax's own, such as optax.adam(1e-3), and not a "
                f"{type(optimizer).__name__}"
            )
        self.model, self.mesh, self.task, self._optimizer = model, mesh, task, optimizer
        self._axis = mesh.axis_names[0]
        self._training, self._predicting = self._make_pass(True), self._make_pass(False)
        # A plan comes from one batch. In evaluation that is a sample a device, and varies more.
        self._plans = [CapacityPlan(headroom=0.2), CapacityPlan(headroom=0.5)]
        params, others = nnx.state(model, nnx.Param, ...)
        state = _State(params, others, None if optimizer is None else optimizer.init(params))
        self._state = distribute(state, NamedSharding(mesh, P()))

    def step(self, *batches: Batch) -> float:
        """Takes one step, on a batch for each of a sample's clouds, and returns its loss.

        A fault, and a loss or gradient that is not finite, raise and leave the state as it was.
        """
        if self._optimizer is None:
            raise SparseError("this Trainer has no optimizer")
        self.task.check(batches)
        (state, loss), finite = self._with_enough_rows(self._training, self._plans[0], batches)
        if not finite:
            raise FloatingPointError(
                "an update or a gradient is not finite"
                if np.isfinite(loss)
                else f"the loss is {loss}"
            )
        self._state = state
        return float(loss)

    def predict(self, *batches: Batch) -> Any:
        """Returns the task's arrays, such as logits, in evaluation mode.

        Each is a NumPy array whose first axis has an entry for each of this process's devices.
        """
        arrays, finite = self._with_enough_rows(self._predicting, self._plans[1], batches)
        if not finite:
            raise FloatingPointError("a prediction is not finite")
        return jax.tree.map(own_shards, arrays)

    def update_model(self) -> None:
        """Copies the parameters, running statistics and random state into the model."""
        nnx.update(self.model, *uncommitted((self._state.params, self._state.others)))

    def _make_pass(self, training: bool) -> _Pass:
        view = nnx.clone(self.model)
        view.train() if training else view.eval()
        graph, share = nnx.graphdef(view), P(self._axis)

        def forward(pair: tuple[_State, Batches]) -> None:
            (params, others, _), batches = pair[0], squeeze_shard(pair[1])
            model = nnx.merge(graph, params, others, copy=True)
            if training:
                self.task.loss(model, batches, self._axis)
            else:
                self.task.predict(model, batches)

        # The state is not donated, so the old one stays whole until a step has proved good.
        run = jax.shard_map(
            functools.partial(self._update if training else self._predict, graph),
            mesh=self.mesh,
            in_specs=(P(), share),
            out_specs=P() if training else (share, P(), P()),
        )
        counted = jax.shard_map(forward, mesh=self.mesh, in_specs=((P(), share),), out_specs=None)
        return _Pass(jax.jit(run), counted)

    def _with_enough_rows(
        self, step: _Pass, plan: CapacityPlan, batches: Batches
    ) -> tuple[Any, bool]:
        shards = len(self.mesh.local_devices)
        if any(batch.origin.shape[:-2] != (shards,) for batch in batches):
            raise SparseError(f"collate the batch with shards={shards}, one for each device")

        batches = distribute(batches, NamedSharding(self.mesh, P(self._axis)))
        pair = self._state, batches
        grew = functools.partial(plan.grow_for, step.forward, pair, mapped=True)
        if not step.started and not has_counted(plan) and makes_new_sites(step.forward, pair):
            grew()
        step.started = True
        while True:
            result, finite, fault = step.run(self._state, plan.apply(batches))
            try:
                check(fault)
            except CapacityError:
                if grew():
                    continue
                raise  # The rows were reserved, so the model names a capacity of its own.
            finite = bool(np.all(finite))
            # A plain array, as from `global_pool`, shows an overflow only as NaN.
            if finite or not (has_counted(plan) and grew()):
                return result, finite

    def _predict(self, graph: Any, state: _State, batches: Batches) -> tuple[Any, Any, Fault]:
        model = nnx.merge(graph, state.params, state.others, copy=True)
        arrays, fault = self.task.predict(model, squeeze_shard(batches))
        finite = jnp.array([jnp.isfinite(array).all() for array in jax.tree.leaves(arrays)]).all()
        everywhere = jax.lax.psum(jnp.int32(~finite), self._axis) == 0
        return expand_shard(arrays), everywhere, fault.reduce(self._axis)

    def _update(self, graph: Any, state: _State, batches: Batches) -> tuple[Any, Any, Fault]:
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
        both = jax.tree.map(lambda grad, param: grad + 0 * param, grads, updated.params)
        finite = jnp.isfinite(jax.lax.optimization_barrier(ravel_pytree(both)[0]).sum())
        return (updated, loss), finite & jnp.isfinite(loss), fault.reduce(self._axis)


class ResumableTrainer(Trainer):
    """A trainer whose whole state a run can save and restore."""

    @property
    def plans(self) -> list[CapacityPlan]:
        """The rows that the batches' own capacities do not cover, in training and in prediction."""
        return self._plans

    def arrays(self) -> dict[str, Named]:
        """Returns the arrays of the "model" and of the "optimizer" by name, on the host."""
        params, others, optimizer = self._state
        return {"model": to_host(params) | to_host(others), "optimizer": to_host(optimizer)}

    def restore(self, arrays: Mapping[str, Named]) -> None:
        """Takes the state that `arrays` gave. If it is of another model, nothing changes."""
        params, others, optimizer = self._state
        model = from_host(nnx.merge_state(params, others), arrays["model"], "model")
        optimizer = from_host(optimizer, arrays["optimizer"], "optimizer")
        params, others = nnx.split_state(model, nnx.Param, ...)
        self._state = distribute(_State(params, others, optimizer), NamedSharding(self.mesh, P()))
