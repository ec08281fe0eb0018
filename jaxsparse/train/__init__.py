"""Data-parallel training: one loop, and the tasks that it can learn."""

from jaxsparse.train.cluster import join_processes
from jaxsparse.train.command import Command
from jaxsparse.train.devices import AXIS, make_mesh
from jaxsparse.train.evaluation import evaluate
from jaxsparse.train.loop import fit
from jaxsparse.train.recipes import RECIPES, Recipe, quick_recipe
from jaxsparse.train.runs.trained import TrainedRun, load_run
from jaxsparse.train.segmentation_command import SegmentationCommand
from jaxsparse.train.settings import Settings
from jaxsparse.train.step import Trainer
from jaxsparse.train.tasks.base import Report, Sample, Task, global_mean
from jaxsparse.train.tasks.classification import Classification
from jaxsparse.train.tasks.flow.task import FlowEstimation
from jaxsparse.train.tasks.labelling import cross_entropy
from jaxsparse.train.tasks.metrics import Figures, Scores
from jaxsparse.train.tasks.segmentation import Segmentation

__all__ = [
    "AXIS",
    "RECIPES",
    "Classification",
    "Command",
    "Figures",
    "FlowEstimation",
    "Recipe",
    "Report",
    "Sample",
    "Scores",
    "Segmentation",
    "SegmentationCommand",
    "Settings",
    "Task",
    "TrainedRun",
    "Trainer",
    "cross_entropy",
    "evaluate",
    "fit",
    "global_mean",
    "join_processes",
    "load_run",
    "make_mesh",
    "quick_recipe",
]
