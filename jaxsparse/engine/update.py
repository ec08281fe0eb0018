"""What a training step does on each device, where it also decides whether it counts."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

from jaxsparse.engine.gradient import gradient
from jaxsparse.kernels.updates import all_finite, either, global_norm
from jaxsparse.tasks.base import Batches, Task
from jaxsparse.tensor import Fault
from jaxsparse.tensor.fault import Cause, fault_when


class Scheduled(optax.GradientTransformationExtraArgs):
    """An optimizer that shows its schedule, so that the learning rate can be logged."""

    schedule: optax.Schedule


def scheduled(
    optimizer: Callable[..., optax.GradientTransformation], schedule: optax.Schedule, **options: Any
) -> optax.GradientTransformation:
    """Returns `optimizer(schedule, **options)`, whose learning rate a run then logs.

    Examples:
      >>> optimizer = train.scheduled(optax.adamw, optax.linear_schedule(0.5, 0, 100))
      >>> float(optimizer.schedule(50))
      0.25
    """
    result = Scheduled(*optax.with_extra_args_support(optimizer(schedule, **options)))
    result.schedule = schedule
    return result


class Rule(NamedTuple):
    """How a gradient becomes an update. `clip` and `ema` are those of `Settings`."""

    optimizer: optax.GradientTransformation
    clip: float | None
    ema: float | None


class Average(NamedTuple):
    """The moving average of the parameters and the other state, after so many updates."""

    updates: Any
    weights: tuple[Any, Any]


class State(NamedTuple):
    """All that a step changes. It is the same on every device."""

    params: Any
    others: Any  # Running statistics and random state.
    optimizer: Any
    average: Any  # An `Average`, or None.


class Gate(NamedTuple):
    """What can keep a good step from being taken.

    Attributes:
      follows: bool [], the `taken` of the step that this one is queued behind.
      vetoes: bool [devices]. Any one of them stops the step on all devices.
    """

    follows: Any
    vetoes: Any


class Outcome(NamedTuple):
    """What the host learns of a step. It is the same on every device.

    Attributes:
      values: the "loss" of all devices together, and the other scalars to log.
      taken: whether the state has changed.
      finite: whether the loss, the gradients and the new parameters are.
      fault: of any device.
    """

    values: dict[str, Any]
    taken: Any
    finite: Any
    fault: Fault


def update(
    graph: Any, task: Task, rule: Rule, axis: str, state: State, batches: Batches, gate: Gate
) -> tuple[State, Outcome]:
    """Returns the next state, or after a bad step the same one, so that it can be donated."""
    values, grads, others, fault = gradient(graph, task, axis, state.params, state.others, batches)
    unclipped = jax.tree.leaves(grads)
    norm, finite = global_norm(unclipped), jnp.isfinite(values["loss"])
    if rule.clip is not None:
        scale, finite = rule.clip / jnp.maximum(norm, rule.clip), finite & jnp.isfinite(norm)
        grads = jax.tree.map(lambda grad: grad * scale.astype(grad.dtype), grads)
    updates, moments = rule.optimizer.update(grads, state.optimizer, state.params)
    values = (
        _learning_rate(rule.optimizer, state.optimizer, moments) | {"gradient_norm": norm} | values
    )
    params = optax.apply_updates(state.params, updates)
    average = rule.ema and _averaged(state.average, (params, others), rule.ema)
    updated = State(params, others, moments, average)

    finite &= all_finite(unclipped, jax.tree.leaves(params))
    # As a fault, a veto needs no collective of its own. Nobody reads a vetoed step's cause.
    fault = (fault | fault_when({Cause.OVERFLOW: gate.vetoes})).reduce(axis)
    taken = gate.follows & finite & ~fault.occurred
    return _either(taken, updated, state), Outcome(values, taken, finite, fault)


def _learning_rate(optimizer: Any, before: Any, after: Any) -> dict[str, jax.Array]:
    """Returns the rate of an update, for `scheduled` and `optax.inject_hyperparams`."""
    find = optax.tree_utils.tree_get_all_with_path
    if isinstance(optimizer, Scheduled):
        rates = [optimizer.schedule(count) for _, count in find(before, "count")]
    else:
        rates = [rate for _, rate in find(after, "learning_rate") if isinstance(rate, jax.Array)]
    return {"learning_rate": jnp.float32(rates[0])} if rates and not jnp.ndim(rates[0]) else {}


def _averaged(average: Average, latest: Any, decay: float) -> Average:
    """The decay starts low, or a short run's average would mostly be its random start."""
    share = 1 - jnp.minimum(decay, (1 + average.updates) / (10 + average.updates))

    def blend(old: jax.Array, new: jax.Array) -> jax.Array:
        is_float = jnp.issubdtype(new.dtype, jnp.floating)
        return (old + share * (new - old)).astype(new.dtype) if is_float else new

    return Average(average.updates + 1, jax.tree.map(blend, average.weights, latest))


def _either(taken: jax.Array, updated: State, state: State) -> State:
    new, tree = jax.tree.flatten(updated)
    old = jax.tree.leaves(jax.tree.map(lambda _, leaf: leaf, updated, state))  # Trees must match.
    singles = []
    for i, (a, b) in enumerate(zip(new, old, strict=True)):
        if a is b:
            continue
        # An optimizer's first update may give its state another type.
        dtype = jnp.result_type(a)
        if dtype == b.dtype == jnp.float32 and jnp.shape(a) == b.shape != ():
            singles.append(i)
        else:
            new[i] = jnp.where(taken, a, b if b.dtype == dtype else b.astype(dtype))
    chosen = either(taken, [new[i] for i in singles], [old[i] for i in singles])
    for i, array in zip(singles, chosen, strict=True):
        new[i] = array
    return jax.tree.unflatten(tree, new)
