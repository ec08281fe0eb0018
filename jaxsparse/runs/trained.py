"""Opening a run, to use its model."""

import dataclasses
import functools
import os
from pathlib import Path
from typing import Any

from flax import nnx

from jaxsparse.data import Schema
from jaxsparse.data.schema import stored_schema
from jaxsparse.engine.arrays import from_host
from jaxsparse.errors import SparseError
from jaxsparse.models import catalogue
from jaxsparse.models.catalogue import Factory
from jaxsparse.runs import checkpoints
from jaxsparse.runs.checkpoints import Checkpoint
from jaxsparse.runs.folder import best_evaluation, stored_records
from jaxsparse.tasks.settings import Settings, stored_settings

Model = nnx.Module | Factory


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class TrainedRun:
    """What `load_run` returns.

    Attributes:
      model: in evaluation mode.
      step: of its checkpoint. It is below `settings.steps` if the run has not ended.
      settings: those that it was trained with.
      task: the task's `description()`: its `name`, and any `class_names`.
      schema: how a file becomes the model's input, if the training set said so.
      best: whether the checkpoint was chosen by its scores.
    """

    model: Any = dataclasses.field(repr=False)
    step: int
    settings: Settings
    task: dict[str, Any]
    schema: Schema | None
    best: bool = False


def load_run(
    path: str | os.PathLike[str], *, model: Model | None = None, best: bool = False
) -> TrainedRun:
    """Returns a run's model with the values of its last whole checkpoint.

    Args:
      path: the run's folder. It is only read, so the run may still be going on.
      model: gets the values, in place. Or a factory, which is called as `jaxsparse train` calls
        it. The networks of `js.models` need neither.
      best: takes the checkpoint with the best scores instead.

    Examples:
      >>> run = train.load_run("RUN", model=nn.Linear)
      >>> run.step, run.settings.voxel_size
      (2, 1.0)
    """
    checkpoint = open_checkpoint(path := Path(path), best)
    run = checkpoint.record["run"]
    schema = run["schema"] and stored_schema(run["schema"])
    try:
        network = model if isinstance(model, nnx.Module) else _network(model, run)
        nnx.update(network, from_host(nnx.state(network), checkpoint.arrays["model"], "model"))
    except SparseError as error:
        raise SparseError(f"cannot open the run {path}: {error}") from None
    network.eval()
    return TrainedRun(
        model=network,
        step=checkpoint.step,
        settings=stored_settings(run["settings"]),
        task=run["task"],
        schema=schema,
        best=best,
    )


def open_checkpoint(path: Path, best: bool) -> Checkpoint:
    """Returns a run's last whole checkpoint or its best, or says why there is none."""
    if not path.is_dir():
        raise SparseError(f"there is no run folder {path}")
    if best and (steps := checkpoints.steps(path)):
        if (found := best_evaluation(stored_records(path), steps)) is None:
            raise SparseError(f"the run {path} has no best checkpoint: no evaluation gave a merit")
        return checkpoints.load(path, found[1])
    if (checkpoint := checkpoints.load_last(path)) is None:
        if (path / "run.json").is_file():
            raise SparseError(f"the run {path} has no checkpoint yet")
        raise SparseError(f"{path} is no run folder: it has no run.json and no checkpoints/")
    return checkpoint


def _network(factory: Factory | None, run: dict[str, Any]) -> nnx.Module:
    if factory is None:
        return catalogue.build(run["model"])
    if not callable(factory):
        raise SparseError(f"model= takes a Flax NNX module or a factory, not {factory!r}")
    if not run["schema"] or "class_names" not in run["task"]:
        raise SparseError("it does not store its inputs and classes, so pass a built model")
    sizes = len(run["schema"]["channels"]), len(run["task"]["class_names"])
    options = run["notes"].get("factory_options")
    model = catalogue.make(functools.partial(factory, **options) if options else factory, *sizes, 0)
    if (found := type(model).__name__) != run["model"]["name"]:
        raise SparseError(f"its model is a {run['model']['name']}, but the factory makes a {found}")
    return model
