"""Data-parallel training of segmentation networks."""

from jaxsparse.train.devices import AXIS, make_mesh, use_compilation_cache
from jaxsparse.train.loop import evaluate, fit
from jaxsparse.train.metrics import Scores
from jaxsparse.train.recipes import RECIPES, Recipe
from jaxsparse.train.settings import Settings
from jaxsparse.train.step import Trainer, segmentation_loss

__all__ = [
    "AXIS",
    "RECIPES",
    "Recipe",
    "Scores",
    "Settings",
    "Trainer",
    "evaluate",
    "fit",
    "make_mesh",
    "segmentation_loss",
    "use_compilation_cache",
]
