"""Scoring a model on every sample of a data set."""

import contextlib
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import numpy as np
from flax import nnx
from jax.sharding import Mesh

from jaxsparse import processes
from jaxsparse.data.voxels import VoxelSize
from jaxsparse.engine.loader import errors_name_samples, evaluation_batches
from jaxsparse.engine.predictor import Predictor
from jaxsparse.errors import SparseError
from jaxsparse.messages import progress_bar
from jaxsparse.tasks.base import Results, Sample, Source, Task, require_source
from jaxsparse.tasks.report import Report
from jaxsparse.tasks.segmentation import default_task
from jaxsparse.tasks.settings import Settings


def evaluate(
    model: nnx.Module,
    dataset: Source,
    voxel_size: VoxelSize,
    *,
    mesh: Mesh,
    task: Task | None = None,
) -> Any:
    """Returns the task's scores on every sample. The arguments are those of `fit`.

    Examples:
      >>> streets = js.data.SimulatedStreets("train", scans=2, beams=8, columns=40)
      >>> model = nn.Linear(streets.in_features, len(streets.class_names), rngs=nnx.Rngs(0))
      >>> scores = train.evaluate(model, streets, 1.0, mesh=train.make_mesh(devices=1))
      >>> len(scores.iou)
      6
    """
    require_source(dataset)
    task = task or default_task(dataset)
    settings = Settings(steps=1, batch_size=mesh.size, voxel_size=voxel_size)  # For `Task.sample`.
    return score(Predictor(model, mesh, task.predict), task, dataset, settings, lambda *_: None)


def score(
    predictor: Predictor,
    task: Task,
    dataset: Source,
    settings: Settings,
    after_batch: Callable[[Sequence[str], Results], None],
) -> Report:
    """Each process scores its own samples, and all return the report of them all.

    `after_batch` gets the names of all processes' samples, in order, and this process's results.
    """
    plans = predictor.capacities.plans
    stream = evaluation_batches(task, dataset, settings, predictor.mesh.size, plans)

    def results() -> Iterator[tuple[Sample, Any]]:
        for batches, samples, names in stream:
            with errors_name_samples(names, "evaluation"):
                arrays = predictor(*batches)
            own = [(s, jax.tree.map(operator.itemgetter(i), arrays)) for i, s in enumerate(samples)]
            yield from own
            after_batch(names, own)
            bar.update(len(names))

    with contextlib.closing(stream), progress_bar(len(dataset), "evaluate", unit="sample") as bar:
        report = task.score(results())
    if not hasattr(report, "record"):
        raise SparseError("a task's score must return a Report, such as train.Figures")
    if processes.rank_and_count()[1] > 1:
        _merge_processes(report)
    return report


def _merge_processes(report: Report) -> None:
    """Every process merges the same totals in the same order, and so has the same scores."""

    def own() -> dict[str, Any]:
        arrays = {name: np.asarray(total) for name, total in report.totals.items()}
        return {name: (x.tolist(), x.dtype.name, x.shape) for name, x in arrays.items()}

    first, *others = (
        {name: np.array(x, dtype).reshape(shape) for name, (x, dtype, shape) in part.items()}
        for part in processes.share(own)
    )
    report.totals.clear()
    report.totals.update(first)
    for totals in others:
        getattr(type(report), "merge", Report.merge)(report, totals)
