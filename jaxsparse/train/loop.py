"""The training loop."""

import contextlib
import dataclasses
import operator
import os
import sys
import time
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import optax
from flax import nnx
from jax.sharding import Mesh
from tqdm import tqdm

from jaxsparse.data import Dataset
from jaxsparse.errors import SparseError
from jaxsparse.train.loader import (
    Plans,
    evaluation_batches,
    new_plans,
    read_sample,
    training_batches,
)
from jaxsparse.train.run_folder import RunFolder
from jaxsparse.train.segmentation import Segmentation
from jaxsparse.train.settings import Settings
from jaxsparse.train.step import Trainer
from jaxsparse.train.task import Report, Sample, Source, Task


def fit(
    model: nnx.Module,
    optimizer: optax.GradientTransformation,
    train_set: Source,
    val_set: Source,
    settings: Settings,
    *,
    mesh: Mesh,
    task: Task | None = None,
    out: str | os.PathLike[str] | None = None,
) -> Any:
    """Trains a model in place, and returns the task's scores on `val_set`.

    If the run stops early, the model holds the state after the last good step.

    Args:
      model: whatever the task takes.
      optimizer: with its schedule.
      train_set: the samples to learn from.
      val_set: the samples to evaluate on.
      settings: steps, batch size, voxel size and augmentation.
      mesh: from `make_mesh`.
      task: by default, `Segmentation` into the data set's classes.
      out: a new or empty folder for `run.json` and `metrics.jsonl`; by default one under `runs/`.
    """
    task = task or _default_task(train_set)
    if settings.batch_size % mesh.size:
        raise SparseError(
            f"the batch size counts the samples of all devices, so {settings.batch_size} must be a "
            f"multiple of the {mesh.size} devices"
        )
    if len(train_set) == 0 or len(val_set) == 0:
        raise SparseError("the training and the validation set each need at least one sample")
    read_sample(task, val_set, 0, settings, None)  # A set that does not fit must not end a run.
    description = {
        "model": type(model).__name__,
        "devices": mesh.size,
        "settings": dataclasses.asdict(settings),
    }
    run = RunFolder(out, description | task.description())
    print(f"Writing to {run.path}. The first step compiles, which takes a while.", flush=True)
    trainer = Trainer(model, optimizer, mesh, task)
    try:
        return _train(trainer, train_set, val_set, settings, run)
    finally:
        trainer.update_model()


def evaluate(
    model: nnx.Module, dataset: Source, voxel_size: float, *, mesh: Mesh, task: Task | None = None
) -> Any:
    """Returns the task's scores on every sample. The arguments are those of `fit`."""
    trainer = Trainer(model, None, mesh, task or _default_task(dataset))
    settings = Settings(steps=1, batch_size=mesh.size, voxel_size=voxel_size)
    return _evaluate(trainer, dataset, settings, new_plans())


def _default_task(dataset: Source) -> Task:
    if not isinstance(dataset, Dataset):
        raise SparseError(
            f"pass task=: a {type(dataset).__name__} is no js.data.Dataset to segment"
        )
    return Segmentation(dataset.class_names)


def _train(
    trainer: Trainer, train_set: Source, val_set: Source, settings: Settings, run: RunFolder
) -> Report:
    stream = training_batches(trainer.task, train_set, settings, trainer.mesh.size)
    val_plans, losses = new_plans(), []
    with contextlib.closing(stream), _progress(settings.steps, "train", "step") as progress:
        for step in range(1, settings.steps + 1):
            asked = time.perf_counter()
            batches, _, names = next(stream)
            loaded = time.perf_counter()
            with _naming(names, f"step {step}"):
                losses.append(trainer.step(*batches))
            seconds, waited = time.perf_counter() - asked, loaded - asked
            run.log(step=step, loss=losses[-1], seconds=round(seconds, 4), waited=round(waited, 4))
            progress.set_postfix(loss=f"{losses[-1]:.3f}", refresh=False)
            progress.update()

            if step == settings.steps or (settings.eval_every and step % settings.eval_every == 0):
                report = _evaluate(trainer, val_set, settings, val_plans)
                run.log(step=step, **report.record())
                if step < settings.steps:
                    progress.write(f"step {step}: {str(report).splitlines()[-1]}")
    print(f"Loss {losses[0]:.3f} at the first step, {losses[-1]:.3f} at the last.", flush=True)
    return report


def _evaluate(trainer: Trainer, dataset: Source, settings: Settings, plans: Plans) -> Report:
    stream = evaluation_batches(trainer.task, dataset, settings, trainer.mesh.size, plans)

    def results() -> Iterator[tuple[Sample, Any]]:
        for batches, samples, names in stream:
            with _naming(names, "evaluation"):
                arrays = trainer.predict(*batches)
            for shard, sample in enumerate(samples):
                yield sample, jax.tree.map(operator.itemgetter(shard), arrays)
            progress.update(len(samples))

    with (
        contextlib.closing(stream),
        _progress(len(dataset), "evaluate", "sample", False) as progress,
    ):
        return trainer.task.score(results())


@contextlib.contextmanager
def _naming(names: Sequence[str], when: str) -> Iterator[None]:
    try:
        yield
    except FloatingPointError as error:
        raise FloatingPointError(f"{error} in {when}, on {', '.join(names)}") from None


def _progress(total: int, name: str, unit: str, leave: bool = True) -> tqdm:
    interval = 0.1 if sys.stderr.isatty() else 10  # A log file keeps every redraw.
    return tqdm(total=total, desc=name, unit=unit, leave=leave, mininterval=interval)
