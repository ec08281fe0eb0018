"""Named choices of network size, optimizer, schedule and augmentation."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
import optax

from jaxsparse.data import Augmentation
from jaxsparse.tensor.arguments import static_int
from jaxsparse.train.settings import Settings


class Recipe(NamedTuple):
    """A way to train.

    Attributes:
      width: of the network.
      settings: `settings(scans, devices, **overrides)`, for a training set of that many scans.
      optimizer: `optimizer(steps, devices)`, with its schedule.
    """

    width: float
    settings: Callable[..., Settings]
    optimizer: Callable[[int, int], optax.GradientTransformation]


def _small_settings(scans: int, devices: int, **overrides: Any) -> Settings:
    defaults: dict[str, Any] = {
        "steps": 120,
        "batch_size": math.ceil(8 / devices) * devices,
        "voxel_size": 0.2,
        "augmentation": Augmentation(mirror=True),
    }
    return Settings(**defaults | overrides)


def _small_optimizer(steps: int, devices: int) -> optax.GradientTransformation:
    schedule = optax.warmup_cosine_decay_schedule(1e-3, 1e-2, steps // 10, steps)
    return optax.adamw(schedule, b2=0.99, weight_decay=0.01)


def _paper_settings(scans: int, devices: int, **overrides: Any) -> Settings:
    batch_size = static_int(overrides.get("batch_size", 2 * devices), "batch_size", 1)
    epoch = math.ceil(scans / batch_size)
    defaults: dict[str, Any] = {
        "steps": 15 * epoch,
        "batch_size": batch_size,
        "voxel_size": 0.05,
        "max_points": 80_000,
        "augmentation": Augmentation(),
        "eval_every": epoch,
    }
    return Settings(**defaults | overrides)


def _paper_optimizer(steps: int, devices: int) -> optax.GradientTransformation:
    warmup = 1000 // devices if devices > 1 else 0

    def learning_rate(step: Any) -> Any:
        cosine = (1 + jnp.cos(jnp.pi * (step - warmup) / steps)) / 2
        return 0.24 * jnp.where(step < warmup, (step + 1) / max(warmup, 1), cosine)

    return optax.chain(
        optax.add_decayed_weights(1e-4), optax.sgd(learning_rate, momentum=0.9, nesterov=True)
    )


RECIPES = {
    "small": Recipe(0.25, _small_settings, _small_optimizer),
    "paper": Recipe(1.0, _paper_settings, _paper_optimizer),
}
