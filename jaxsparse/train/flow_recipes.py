"""The recipes of scene flow."""

import math
from typing import Any

import optax

from jaxsparse.data import Augmentation
from jaxsparse.tensor.arguments import static_int
from jaxsparse.train.recipes import Recipe, quick_recipe
from jaxsparse.train.settings import Settings

_EPOCHS = 50


def _paper_settings(pairs: int, devices: int, **overrides: Any) -> Settings:
    batch_size = overrides.get("batch_size", math.ceil(8 / devices) * devices)
    epoch = math.ceil(pairs / static_int(batch_size, "batch_size", 1))
    defaults: dict[str, Any] = {
        "steps": _EPOCHS * epoch,
        "batch_size": batch_size,
        "voxel_size": 0.1,
        "max_points": 8192,
        "eval_every": epoch,
    }
    return Settings(**defaults | overrides)


def _paper_optimizer(steps: int, devices: int) -> optax.GradientTransformation:
    epoch = math.ceil(steps / _EPOCHS)
    return optax.adam(optax.exponential_decay(1e-3, epoch, 0.98, staircase=True))


_TURNED = Augmentation(scale=(0.75, 1.25), mirror=True, shift=0.6)

FLOW_RECIPES = {
    "small": quick_recipe(
        0.25, 6e-3, steps=300, batch_size=2, voxel_size=0.5, max_points=2048, augmentation=_TURNED
    ),
    "paper": Recipe(1.0, _paper_settings, _paper_optimizer),
}
