"""The data-parallel training step."""

import functools
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np
import optax
from flax import nnx
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

from jaxsparse import nn
from jaxsparse.data import Batch
from jaxsparse.engine.arrays import Named, distribute, from_host, to_host, uncommitted, unshared
from jaxsparse.engine.capacities import Capacities, Plans
from jaxsparse.engine.predictor import Predictor
from jaxsparse.engine.signals import interrupt_deferred
from jaxsparse.engine.update import Average, Gate, Outcome, Rule, State, update
from jaxsparse.errors import SparseError
from jaxsparse.tasks.base import Batches, Task
from jaxsparse.tasks.settings import check_update
from jaxsparse.tensor import Fault, squeeze_shard

_HEADROOM = 0.2


class Trainer:
    """Trains a model on a mesh with one axis, replicating its state.

    The state is a copy, which each step updates in place; `update_model` writes it back. The rows
    of voxel sets with new sites are counted on the first batch. After an overflow they are counted
    again, and the step repeats.

    Args:
      model: whatever the task takes.
      optimizer: an optax optimizer, or None to predict only.
      mesh: from `make_mesh`. Batches need a shard for each of its devices in this process.
      task: such as `Segmentation`.
      accumulate: see `Settings`, which also has `clip` and `ema`. Training batches then need so
        many shards for each device.

    Attributes:
      model: as given; so are `mesh` and `task`.
      values: the latest step's `loss`, `gradient_norm`, any `learning_rate`, and the task's own.
    """

    values: dict[str, float]

    def __init__(
        self,
        model: nnx.Module,
        optimizer: optax.GradientTransformation | None,
        mesh: Mesh,
        task: Task,
        *,
        accumulate: int = 1,
        clip: float | None = None,
        ema: float | None = None,
    ) -> None:
        if optimizer is not None and not hasattr(optimizer, "init"):
            raise SparseError(
                "the optimizer must be optax's own, such as optax.adam(1e-3), and not a "
                f"{type(optimizer).__name__}"
            )
        check_update(accumulate, clip, ema)
        self.model, self.mesh, self.task, self.values = model, mesh, task, {}
        self._predictor = Predictor(model, mesh, task.predict, self._used_weights)
        axis = mesh.axis_names[0]
        self._whole, self._split = NamedSharding(mesh, P()), NamedSharding(mesh, P(axis))
        (view := nnx.clone(model)).train()
        for _, layer in nnx.iter_graph(view):  # Ours share their statistics by themselves.
            if type(layer) is nnx.BatchNorm and layer.axis_name is None and mesh.size > 1:
                nn.convert_sync_batchnorm(layer, axis)
        graph, (params, others) = nnx.graphdef(view), nnx.state(model, nnx.Param, ...)

        def forward(weights: Any, batches: Batches) -> None:
            def one_pass(batches: Batches) -> None:
                task.loss(nnx.merge(graph, *weights, copy=True), batches, axis)

            one_pass(squeeze_shard(batches)) if accumulate == 1 else jax.lax.map(one_pass, batches)

        self._capacities = Capacities(mesh, forward, _HEADROOM, accumulate)
        step = functools.partial(update, graph, task, Rule(optimizer, clip, ema), axis)
        specs: Any = {"in_specs": (P(), P(axis), Gate(P(), P(axis))), "out_specs": P()}
        self._update = jax.jit(jax.shard_map(step, mesh=mesh, **specs), donate_argnums=0)
        self._learns, moments = optimizer is not None, optimizer and jax.jit(optimizer.init)(params)
        average = ema and Average(np.int32(0), (params, others))
        self._state = distribute(unshared(State(params, others, moments, average)), self._whole)
        self._open = Gate(distribute(np.True_, self._whole), self._votes(False))
        self._follows = self._open.follows  # Whether the latest step was taken.
        self._awaited = True  # Whether the host has seen that step end.

    def step(self, *batches: Batch) -> float:
        """Takes one step, on a batch for each of a sample's clouds, and returns its loss.

        A fault, and a loss or gradient that is not finite, raise and leave the state as it was.
        """
        if not self._learns:
            raise SparseError("this Trainer has no optimizer")
        self.task.check(batches)
        loss, finite = self._capacities.run(self._try, lambda: self._state[:2], batches)
        if not finite:
            raise FloatingPointError(
                "an update or a gradient is not finite"
                if np.isfinite(loss)
                else f"the loss is {loss}"
            )
        return loss

    def predict(self, *batches: Batch) -> Any:
        """Returns the task's arrays, such as logits, in evaluation mode.

        Each is a NumPy array whose first axis has an entry for each of this process's devices.
        """
        return self._predictor(*batches)

    def update_model(self) -> None:
        """Copies the weights, statistics and random state, or their `ema`, into the model."""
        nnx.update(self.model, *uncommitted(self._used_weights()))

    def _used_weights(self) -> tuple[Any, Any]:
        params, others, _, average = self._state
        return (params, others) if average is None else average.weights

    def _try(self, batches: Batches) -> tuple[float, Any, Fault]:
        _, _, finite, fault = self._await(self._launch(batches, self._open))
        return self.values["loss"], finite, fault

    def _launch(self, batches: Batches, gate: Gate) -> Outcome:
        with interrupt_deferred(self._is_consumed):
            self._state, outcome = self._update(self._state, batches, gate)
            self._follows, self._awaited = outcome.taken, False
        return outcome

    def _await(self, outcome: Outcome) -> Outcome:
        known: Outcome = jax.device_get(outcome)
        self._awaited |= outcome.taken is self._follows
        self.values = {name: float(known.values[name]) for name in ("loss", *known.values)}
        return known

    def _is_consumed(self) -> bool:
        """Says whether a step has the state's arrays, and has not returned the next ones."""
        return any(leaf.is_deleted() for leaf in jax.tree.leaves(self._state))

    def _votes(self, veto: bool) -> Any:
        return distribute(np.full(len(self.mesh.local_devices), veto), self._split)


class ResumableTrainer(Trainer):
    """A trainer whose steps a run can queue, and whose whole state it can save and restore."""

    @property
    def at_rest(self) -> bool:
        """Whether the state can be read: no step is under way, and none has failed on a device."""
        return self._awaited and not self._is_consumed()

    @property
    def predictor(self) -> Predictor:
        return self._predictor

    @property
    def plans(self) -> dict[str, Plans]:
        """Those of "training" and of "evaluation"."""
        return {"training": self._capacities.plans, "evaluation": self._predictor.capacities.plans}

    def queue(self, batches: Batches, *, veto: bool) -> Outcome:
        """Queues a step behind the latest, which `step` or this has begun, and does not wait.

        It is not taken if it is bad, if any process vetoes it, or if that one was not taken.
        """
        gate = Gate(self._follows, self._votes(True) if veto else self._open.vetoes)
        outcome = self._launch(self._capacities.sent(batches), gate)
        for leaf in jax.tree.leaves(outcome):
            leaf.copy_to_host_async()
        return outcome

    def wait(self, outcome: Outcome) -> float | None:
        """Returns the loss of a queued step once it has ended, or None if it was not taken."""
        return self.values["loss"] if self._await(outcome).taken else None

    def arrays(self) -> dict[str, Named]:
        """Returns the arrays of the "model" and of the "optimizer" by name, on the host.

        With an `ema` the model is that average, and "latest" and "average" hold the rest.
        """
        params, others, optimizer, average = self._state
        parts = {"model": nnx.merge_state(*self._used_weights()), "optimizer": optimizer}
        if average is not None:
            parts["latest"] = nnx.merge_state(params, others)
            parts["average"] = {"updates": average.updates}
        return {name: to_host(part) for name, part in parts.items()}

    def restore(self, arrays: Mapping[str, Named]) -> None:
        """Takes the state that `arrays` gave. If it is of another model, nothing changes."""
        params, others, optimizer, average = self._state

        def weights(part: str) -> Any:
            model = from_host(nnx.merge_state(params, others), arrays[part], "model")
            return tuple(nnx.split_state(model, nnx.Param, ...))

        latest = weights("model" if average is None else "latest")
        optimizer = from_host(optimizer, arrays["optimizer"], "optimizer")
        average = average and Average(arrays["average"]["updates"], weights("model"))
        self._state = distribute(
            unshared(State(latest[0], latest[1], optimizer, average)), self._whole
        )
