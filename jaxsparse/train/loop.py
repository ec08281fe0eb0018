"""The training loop."""

import contextlib
import dataclasses
import os
import sys
import time
from collections.abc import Iterator

import optax
from flax import nnx
from jax.sharding import Mesh
from tqdm import tqdm

from jaxsparse.data import CapacityPlan, Dataset
from jaxsparse.errors import SparseError
from jaxsparse.train.loader import Scan, evaluation_batches, training_batches
from jaxsparse.train.metrics import Scores
from jaxsparse.train.run_folder import RunFolder
from jaxsparse.train.settings import Settings
from jaxsparse.train.step import Trainer


def fit(
    model: nnx.Module,
    optimizer: optax.GradientTransformation,
    train_set: Dataset,
    val_set: Dataset,
    settings: Settings,
    *,
    mesh: Mesh,
    out: str | os.PathLike[str] | None = None,
) -> Scores:
    """Trains a segmentation model in place, and returns its scores on `val_set`.

    If the run stops early, the model holds the state after the last good step.

    Args:
      model: maps a `TensorField` to one with a logit for each class.
      optimizer: with its schedule.
      train_set: the scans to learn from.
      val_set: the scans to evaluate on, at every point.
      settings: steps, batch size, voxel size and augmentation.
      mesh: from `make_mesh`.
      out: a new or empty folder for `run.json` and `metrics.jsonl`; by default one under `runs/`.
    """
    if settings.batch_size % mesh.size:
        raise SparseError(
            f"the batch size counts the scans of all devices, so {settings.batch_size} must be a "
            f"multiple of the {mesh.size} devices"
        )
    if len(train_set) == 0 or len(val_set) == 0:
        raise SparseError("the training and the validation set each need at least one scan")
    run = RunFolder(
        out,
        {
            "model": type(model).__name__,
            "devices": mesh.size,
            "settings": dataclasses.asdict(settings),
            "class_names": train_set.class_names,
        },
    )
    print(f"Writing to {run.path}. The first step compiles, which takes a while.", flush=True)
    trainer = Trainer(model, optimizer, mesh)
    try:
        return _train(trainer, train_set, val_set, settings, run)
    finally:
        trainer.update_model()


def evaluate(model: nnx.Module, dataset: Dataset, voxel_size: float, *, mesh: Mesh) -> Scores:
    """Scores a model on every point of every scan. A point takes its voxel's prediction."""
    return _evaluate(Trainer(model, None, mesh), dataset, voxel_size, CapacityPlan())


def _train(
    trainer: Trainer, train_set: Dataset, val_set: Dataset, settings: Settings, run: RunFolder
) -> Scores:
    batches = training_batches(train_set, settings, trainer.mesh.size)
    val_plan, losses = CapacityPlan(), []
    with contextlib.closing(batches), _progress(settings.steps, "train", "step") as progress:
        for step in range(1, settings.steps + 1):
            asked = time.perf_counter()
            batch, scans = next(batches)
            loaded = time.perf_counter()
            with _naming(scans, f"step {step}"):
                losses.append(trainer.step(batch))
            if step == 1:  # The model has now shown how many logits it gives.
                _require_classes(trainer, train_set, val_set)
            seconds, waited = time.perf_counter() - asked, loaded - asked
            run.log(step=step, loss=losses[-1], seconds=round(seconds, 4), waited=round(waited, 4))
            progress.set_postfix(loss=f"{losses[-1]:.3f}", refresh=False)
            progress.update()

            if step == settings.steps or (settings.eval_every and step % settings.eval_every == 0):
                scores = _evaluate(trainer, val_set, settings.voxel_size, val_plan)
                iou = dict(zip(scores.class_names, scores.iou.tolist(), strict=True))
                run.log(step=step, miou=scores.miou, accuracy=scores.accuracy, iou=iou)
                if step < settings.steps:
                    progress.write(f"step {step}: mIoU {scores.miou:.1%}")
    print(f"Loss {losses[0]:.3f} at the first step, {losses[-1]:.3f} at the last.", flush=True)
    return scores


def _evaluate(trainer: Trainer, dataset: Dataset, voxel_size: float, plan: CapacityPlan) -> Scores:
    scores = Scores(dataset.class_names)
    batches = evaluation_batches(dataset, voxel_size, trainer.mesh.size, plan)
    with (
        contextlib.closing(batches),
        _progress(len(dataset), "evaluate", "scan", False) as progress,
    ):
        for batch, scans in batches:
            with _naming(scans, "evaluation"):
                predicted = trainer.predict(batch)
            _require_classes(trainer, dataset)
            for scan, predictions in zip(scans, predicted, strict=False):
                assert scan.labels is not None
                scores.add(scan.labels, predictions[scan.inverse])
            progress.update(len(scans))
    return scores


def _require_classes(trainer: Trainer, *datasets: Dataset) -> None:
    for dataset in datasets:
        if trainer.num_classes != len(dataset.class_names):
            raise SparseError(
                f"the model has {trainer.num_classes} classes, but the data set has "
                f"{len(dataset.class_names)}"
            )


@contextlib.contextmanager
def _naming(scans: list[Scan], when: str) -> Iterator[None]:
    try:
        yield
    except FloatingPointError as error:
        names = ", ".join(scan.name for scan in scans)
        raise FloatingPointError(f"{error} in {when}, on {names}") from None


def _progress(total: int, name: str, unit: str, leave: bool = True) -> tqdm:
    interval = 0.1 if sys.stderr.isatty() else 10  # A log file keeps every redraw.
    return tqdm(total=total, desc=name, unit=unit, leave=leave, mininterval=interval)
