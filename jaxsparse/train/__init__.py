"""Data-parallel training: one loop, and the tasks that it can learn."""

from jaxsparse.train.classification import Classification
from jaxsparse.train.command import Command
from jaxsparse.train.devices import AXIS, make_mesh, use_compilation_cache
from jaxsparse.train.flow.task import FlowEstimation
from jaxsparse.train.labelling import cross_entropy
from jaxsparse.train.loop import evaluate, fit
from jaxsparse.train.metrics import Figures, Scores
from jaxsparse.train.recipes import RECIPES, Recipe, quick_recipe
from jaxsparse.train.segmentation import Segmentation
from jaxsparse.train.settings import Settings
from jaxsparse.train.step import Trainer
from jaxsparse.train.task import Sample, Task, global_mean

__all__ = [
    "AXIS",
    "RECIPES",
    "Classification",
    "Command",
    "Figures",
    "FlowEstimation",
    "Recipe",
    "Sample",
    "Scores",
    "Segmentation",
    "Settings",
    "Task",
    "Trainer",
    "cross_entropy",
    "evaluate",
    "fit",
    "global_mean",
    "make_mesh",
    "quick_recipe",
    "use_compilation_cache",
]
