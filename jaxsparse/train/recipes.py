"""Named choices of network size, optimizer, schedule and augmentation."""

import dataclasses
import functools
import math
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import optax

from jaxsparse.data import Augmentation
from jaxsparse.engine.update import scheduled
from jaxsparse.tasks.settings import Settings


@dataclasses.dataclass(frozen=True)
class Recipe:
    """A way to train.

    Attributes:
      width: of the network.
      settings: `settings(samples, devices, **overrides)`, for a training set of that size.
      optimizer: `optimizer(steps, devices)`, with its schedule.
      network: further arguments of a built-in network, in `jaxsparse train`.
      lovasz: the weight of the Lovász loss there.
    """

    width: float
    settings: Callable[..., Settings]
    optimizer: Callable[[int, int], optax.GradientTransformation]
    network: Mapping[str, Any] = dataclasses.field(default_factory=dict, hash=False)
    lovasz: float = 0.0


def quick_recipe(width: float, *, learning_rate: float = 1e-2, **defaults: Any) -> Recipe:
    """Returns a recipe for short runs: AdamW, warmed up for a tenth of the steps, then a cosine.

    Args:
      width: of the network.
      learning_rate: at its peak.
      **defaults: the `Settings`. Their batch size is rounded up to a multiple of the devices.

    Examples:
      >>> recipe = train.quick_recipe(0.25, steps=100, batch_size=6, voxel_size=0.2)
      >>> recipe.settings(1000, 4).batch_size  # for 1,000 samples on 4 devices
      8
    """
    Settings(**defaults)  # Refuses a missing or wrong one now, rather than when a run starts.

    def optimizer(steps: int, devices: int) -> optax.GradientTransformation:
        peak, warmup = learning_rate, steps // 10
        schedule = optax.warmup_cosine_decay_schedule(peak / 10, peak, warmup, steps)
        return scheduled(optax.adamw, schedule, b2=0.99, weight_decay=0.01)

    return Recipe(width, functools.partial(_settings, defaults), optimizer)


def _settings(defaults: dict[str, Any], samples: int, devices: int, **overrides: Any) -> Settings:
    shards = devices * max((defaults | overrides).get("accumulate", 1), 1)
    batch_size = math.ceil(defaults["batch_size"] / shards) * shards
    return Settings(**defaults | {"batch_size": batch_size} | overrides)


def _by_epochs(
    epochs: int, defaults: dict[str, Any], samples: int, devices: int, **overrides: Any
) -> Settings:
    """`_settings` for a run of whole epochs, each of which ends with an evaluation."""
    batch_size = _settings(defaults | {"steps": 1}, samples, devices, **overrides).batch_size
    epoch = math.ceil(samples / batch_size)
    length = {"steps": epochs * epoch, "eval_every": epoch}
    return _settings(defaults | length, samples, devices, **overrides)


def _spvcnn_settings(scans: int, devices: int, **overrides: Any) -> Settings:
    return _by_epochs(15, _KITTI | {"batch_size": 2 * devices}, scans, devices, **overrides)


def _spvcnn_optimizer(steps: int, devices: int) -> optax.GradientTransformation:
    warmup = 1000 // devices if devices > 1 else 0

    def learning_rate(step: Any) -> Any:
        cosine = (1 + jnp.cos(jnp.pi * (step - warmup) / steps)) / 2
        return 0.24 * jnp.where(step < warmup, (step + 1) / max(warmup, 1), cosine)

    return _sgd(learning_rate, nesterov=True)


def _scannet_optimizer(steps: int, devices: int) -> optax.GradientTransformation:
    # PyTorch's dampening of 0.1 scales every gradient but the first by 0.9.
    return _sgd(optax.polynomial_schedule(0.9 * 0.1, 0, 0.9, steps + 1))


def _modelnet_optimizer(steps: int, devices: int) -> optax.GradientTransformation:
    return _sgd(optax.cosine_decay_schedule(0.1, steps))


def _flow_optimizer(steps: int, devices: int) -> optax.GradientTransformation:
    epoch = math.ceil(steps / _FLOW_EPOCHS)
    return scheduled(optax.adam, optax.exponential_decay(1e-3, epoch, 0.98, staircase=True))


def _ptv3_optimizer(
    steps: int, devices: int, *, peak: float, decay: float, warmup: float, last: float
) -> optax.GradientTransformation:
    """AdamW for one cycle, in which the momentum mirrors the rate. Blocks get a tenth of it."""

    def cycle(start: float, middle: float, end: float) -> optax.Schedule:
        def value(step: Any) -> Any:
            rising, falling = step / (warmup * steps), (steps - step) / ((1 - warmup) * steps)
            far = jnp.where(rising < 1, start, end)
            near = jnp.clip(jnp.minimum(rising, falling), 0, 1)
            return middle + (far - middle) * (1 + jnp.cos(jnp.pi * near)) / 2

        return value

    def slowed(path: Any, update: jax.Array) -> jax.Array:
        return update / 10 if "blocks" in jax.tree_util.keystr(path) else update

    def adamw(rate: optax.Schedule) -> optax.GradientTransformation:
        return optax.chain(
            optax.inject_hyperparams(optax.scale_by_adam)(b1=cycle(0.95, 0.85, 0.95)),
            optax.add_decayed_weights(decay),
            optax.stateless(lambda updates, _: jax.tree.map_with_path(slowed, updates)),
            optax.scale_by_learning_rate(rate),
        )

    return scheduled(adamw, cycle(peak / 10, peak, peak * last))


def _ptv3_recipes(epochs: int, defaults: dict[str, Any], **optimizer: Any) -> dict[str, Recipe]:
    """The authors merge a batch's 12 scenes in pairs, which makes 6 samples and half the epochs."""
    settings = functools.partial(
        _by_epochs, epochs // 2, defaults | {"batch_size": 6, "mix3d": 0.8}
    )
    quick = {
        "small": quick_recipe(0.5, **_PTV3_QUICK, steps=150, voxel_size=0.2, augmentation=_TURNED),
        "survey": quick_recipe(0.5, **_PTV3_QUICK, steps=400, **_SURVEY),
    }
    return {
        **{name: dataclasses.replace(r, network=_PTV3_SIZES) for name, r in quick.items()},
        "paper": Recipe(1.0, settings, functools.partial(_ptv3_optimizer, **optimizer), lovasz=1.0),
    }


def _sgd(schedule: optax.Schedule, nesterov: bool = False) -> optax.GradientTransformation:
    def decayed(rate: optax.Schedule) -> optax.GradientTransformation:
        descent = optax.sgd(rate, momentum=0.9, nesterov=nesterov)
        return optax.chain(optax.add_decayed_weights(1e-4), descent)

    return scheduled(decayed, schedule)


_TURNED = Augmentation(mirror=True)
_SURVEY: dict[str, Any] = {
    "voxel_size": 0.2,
    "crop_voxels": 5000,
    "augmentation": Augmentation(mirror=True, relief=0.2, thinning=0.85, strays=0.02),
}
_KITTI = {"voxel_size": 0.05, "max_points": 80_000, "augmentation": Augmentation()}
_ROOM: dict[str, Any] = {
    "scale": (0.9, 1.1),
    "mirror": True,
    "tilt": math.pi / 64,
    "elastic": 0.2,
    "dropout": 0.2,
}
_SCANNET = {
    "steps": 120_000,
    "batch_size": 9,
    "voxel_size": 0.02,
    "augmentation": Augmentation(**_ROOM, shift=1.0, colour=0.1),
    "eval_every": 1000,
}
_JITTER = 0.0087  # Has the published deviation, 5 mm.
_PTV3_STREETS = {
    "voxel_size": 0.05,
    "augmentation": Augmentation(scale=(0.9, 1.1), mirror=True, jitter=_JITTER),
}
_PTV3_ROOMS = {
    "voxel_size": 0.02,
    "sphere_voxels": 102_400,
    "augmentation": Augmentation(**_ROOM, jitter=_JITTER, colour=0.05),
}
_PTV3_QUICK: dict[str, Any] = {"learning_rate": 5e-3, "batch_size": 4}
_PTV3_SIZES = {"enc_depths": (1,) * 5, "dec_depths": (1,) * 4, "patch_size": 64, "drop_path": 0.0}
_UPRIGHT = Augmentation(rotation=0, mirror=True, stretch=0.15, shift=0.05, jitter=0.0125)
_MODELNET = {
    "steps": 100_000,
    "batch_size": 32,
    "voxel_size": 0.05,
    "augmentation": Augmentation(rotation=0, scale=(1, 1), stretch=0.1, shift=0.2, jitter=0.0125),
    "eval_every": 1000,
}
_FLOW, _FLOW_EPOCHS = {"batch_size": 8, "voxel_size": 0.1, "max_points": 8192}, 50
_MOVED = Augmentation(scale=(0.75, 1.25), mirror=True, shift=0.6)

# By network, and then by the name that `--recipe` takes.
RECIPES = {
    "spvcnn": {
        "small": quick_recipe(0.25, steps=120, batch_size=8, voxel_size=0.2, augmentation=_TURNED),
        "survey": quick_recipe(0.25, steps=400, batch_size=4, **_SURVEY),
        "paper": Recipe(1.0, _spvcnn_settings, _spvcnn_optimizer),
    },
    "minkunet": {
        "small": quick_recipe(0.25, steps=200, batch_size=4, voxel_size=0.2, augmentation=_TURNED),
        "survey": quick_recipe(0.25, steps=400, batch_size=4, **_SURVEY),
        "paper": Recipe(1.0, functools.partial(_settings, _SCANNET), _scannet_optimizer),
    },
    "ptv3": _ptv3_recipes(50, _PTV3_STREETS, peak=0.002, decay=0.005, warmup=0.04, last=1e-3),
    "ptv3_rooms": _ptv3_recipes(800, _PTV3_ROOMS, peak=0.006, decay=0.05, warmup=0.05, last=1e-4),
    "fcnn": {
        "small": quick_recipe(
            0.25,
            learning_rate=3e-3,
            steps=500,
            batch_size=16,
            voxel_size=0.05,
            augmentation=_UPRIGHT,
        ),
        "paper": Recipe(1.0, functools.partial(_settings, _MODELNET), _modelnet_optimizer),
    },
    "scene_flow": {
        "small": quick_recipe(
            0.25,
            learning_rate=6e-3,
            steps=300,
            batch_size=2,
            voxel_size=0.5,
            max_points=2048,
            augmentation=_MOVED,
        ),
        "paper": Recipe(1.0, functools.partial(_by_epochs, _FLOW_EPOCHS, _FLOW), _flow_optimizer),
    },
}
