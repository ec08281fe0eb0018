"""Labelling files, and scoring a run on labelled ones."""

import collections
import contextlib
import dataclasses
import functools
import warnings
from collections.abc import Callable, Collection, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from jax.sharding import Mesh

from jaxsparse import processes
from jaxsparse.data import PointCloud
from jaxsparse.data.adjoining import Adjoining
from jaxsparse.data.datasets import fields
from jaxsparse.data.schema import unknown_labels, written_labels
from jaxsparse.errors import SparseError
from jaxsparse.formats import check_labels, scans, write_labelled
from jaxsparse.formats.updates import check_field
from jaxsparse.inference.paths import Job, Name, Names, as_paths, clouds_in, divided, jobs_for
from jaxsparse.inference.pipeline import Pipeline, Result, Run
from jaxsparse.messages import some
from jaxsparse.runs.trained import Model
from jaxsparse.tasks.metrics import Scores
from jaxsparse.tasks.segmentation import Segmentation


class FilesFailed(SparseError):
    """Some files could not be used. The others were.

    Attributes:
      failures: each such file, and why.
      partial: what the call would have returned for the others alone.
    """

    failures: dict[Path, str]
    partial: Any

    def __init__(self, message: str, failures: dict[Path, str], partial: Any) -> None:
        super().__init__(message, failures, partial)
        self.failures, self.partial = failures, partial

    def __str__(self) -> str:
        return str(self.args[0])


@dataclasses.dataclass(frozen=True)
class Output:
    """What goes into a labelled copy. See `predict`."""

    keep: Collection[int] = ()
    field: str | None = None
    confidence: bool = False


def predict(
    run: Run,
    files: Names,
    out: Name,
    *,
    model: Model | None = None,
    task: Segmentation | None = None,
    mesh: Mesh | None = None,
    tile_voxels: int | None = None,
    unit: str | None = None,
    columns: Sequence[str] | None = None,
    views: int = 1,
    keep: Collection[int] = (),
    field: str | None = None,
    confidence: bool = False,
    skip_existing: bool = False,
    progress: bool = True,
) -> list[Path]:
    """Labels every row of each file, and returns the outputs: copies, or sidecars.

    Nothing is overwritten, and an output appears only when it is whole. Adjoining files lend each
    other margins. Under `jax.distributed`, every process makes the same call and takes a share of
    the files; it does not wait for the others' outputs, nor return them.

    Args:
      run: see `Labeller`, as for `model`, `task`, `mesh`, `tile_voxels`, `unit` and `views`.
      files: one or more files and folders. A folder keeps its structure under `out`.
      out: a folder, which is made if need be.
      columns: see `js.data.read`. By default, those of training.
      keep: points with one of these labels keep it, as withheld points and unlearnt noise do.
      field: gets the labels, and the file's own stay as they are.
      confidence: also writes the probability of each label, or NaN where one is kept.
      skip_existing: leaves out the files whose output is there, to go on after a stop.
      progress: whether to show a bar.

    Raises:
      FilesFailed: at the end, if a file could not be read, labelled or written.

    Examples:
      >>> inference.predict("RUN", "checked.bin", "out", model=nn.Linear, progress=False)[0].name
      'checked.label'
    """
    pipeline = functools.partial(
        Pipeline, run, model, mesh, tile_voxels, unit, columns, task, views
    )
    return claim(pipeline, files, out, Output(keep, field, confidence), skip_existing)(progress)


def claim(
    open_run: Callable[[], Pipeline], files: Names, out: Name, output: Output, skip_existing: bool
) -> Callable[[bool], list[Path]]:
    """The part of `predict` that processes do together. It returns the rest, to call alone."""
    jobs = jobs_for(as_paths(files), Path(out))
    own, others = divided(jobs, skip_existing)
    if not own and not others:
        return lambda progress: [job.target for job in jobs]
    pipeline, sources = open_run(), [job.source for job in jobs]
    processes.share(lambda: require_room(pipeline, own, output.field))
    survey = Adjoining(sources, pipeline.schema, pipeline.reader, processes.map_shared)

    def label(progress: bool) -> list[Path]:
        failures = write_all(pipeline, survey, own, output, progress)
        left = {*failures, *(job.source for job in others)}
        done = [job.target for job in jobs if job.source not in left]
        raise_for(failures, len(jobs), done, "--skip-existing goes on from here")
        return done

    return label


def evaluate(
    run: Run,
    files: Names,
    *,
    model: Model | None = None,
    task: Segmentation | None = None,
    mesh: Mesh | None = None,
    tile_voxels: int | None = None,
    unit: str | None = None,
    columns: Sequence[str] | None = None,
    views: int = 1,
    progress: bool = True,
) -> Scores:
    """Scores a run against the files' own labels. The arguments are those of `predict`.

    Labels that the run does not know get a warning, and their points are not scored.

    Examples:
      >>> scores = inference.evaluate("RUN", "checked.bin", model=nn.Linear, progress=False)
      >>> int(scores.confusion.sum())  # the labelled points
      200
    """
    sources = [file for file, _ in clouds_in(as_paths(files))]
    if bare := [f for f in sources if f.suffix.lower() == ".bin" and not scans.label_file(f)]:
        raise SparseError(
            f"{bare[0]} has no labels ({len(bare)} of {len(sources)} files have none)"
        )
    pipeline = Pipeline(run, model, mesh, tile_voxels, unit, columns, task, views)
    survey = Adjoining(sources, pipeline.schema, pipeline.reader)
    scores, unknown = Scores(pipeline.class_names), collections.Counter[int]()
    first: dict[int, Path] = {}

    def score(index: int, result: Result) -> None:
        scored = (result.classes >= 0) & ~((result.labels == 0) & result.unlabelled)
        labels = result.labels[scored]
        if result.unlabelled and len(labels) == 0 and (result.classes >= 0).any():
            warnings.warn(f"never classified, so not scored: {sources[index]}", stacklevel=2)
        truth = pipeline.schema.classes(labels)
        scores.add(np.where(truth == pipeline.ignored_class, -1, truth), result.classes[scored])
        unknown.update(own := unknown_labels(pipeline.schema, labels))
        first.update({label: sources[index] for label in own if label not in first})

    failures = _for_each(pipeline, survey, sources, score, labels=True, progress=progress)
    found = [f"{i} ({n:,} points, first in {first[i]})" for i, n in sorted(unknown.items())]
    if strange := some(found, 10):
        warnings.warn(f"not scored, as the run does not know these labels: {strange}", stacklevel=2)
    raise_for(failures, len(sources), scores, "the scores are those of the others")
    if not scores.confusion.any():
        known = list(written_labels(pipeline.schema))
        raise SparseError(f"no point of the files has one of the run's labels {known}")
    return scores


def write_all(
    pipeline: Pipeline, survey: Adjoining, jobs: Sequence[Job], output: Output, progress: bool
) -> dict[Path, str]:
    """Writes each job's output, and returns the failures."""

    def write(index: int, result: Result) -> None:
        (source, target), labels = jobs[index], pipeline.ids(result, output.keep)
        target.parent.mkdir(parents=True, exist_ok=True)
        write_labelled(
            *(source, target, labels),
            field=output.field,
            confidence=result.chances if output.confidence else None,
            columns=pipeline.reader.columns,
        )

    sources, labels = [job.source for job in jobs], None if len(output.keep) else False
    return _for_each(pipeline, survey, sources, write, labels=labels, progress=progress)


def require_room(pipeline: Pipeline, jobs: Sequence[Job], field: str | None) -> None:
    """Raises if a file's format cannot hold a class. A damaged file is left to fail in its turn."""
    check_field(field)
    for source, _ in jobs:
        try:
            check_labels(source, [0])
        except SparseError:
            continue
        check_labels(source, written_labels(pipeline.schema), field)


def raise_for(failures: dict[Path, str], total: int, partial: Any, advice: str) -> None:
    if failures:
        message = next(iter(failures.values()))
        if total > 1:
            rest = f"; {advice}" if len(failures) < total else ""
            message = f"{len(failures)} of {total} files failed{rest}. The first: {message}"
        raise FilesFailed(message, failures, partial)


def _for_each(
    pipeline: Pipeline,
    survey: Adjoining,
    files: Sequence[Path],
    use: Callable[[int, Result], None],
    *,
    labels: bool | None,
    progress: bool,
) -> dict[Path, str]:
    sources = [
        (str(f), functools.partial(_read, f, pipeline, labels), functools.partial(survey.scene, f))
        for f in files
    ]
    failures = {}
    with contextlib.closing(pipeline.results(sources, progress)) as results:
        for index, result in enumerate(results):
            try:
                if result.error is not None:
                    raise SparseError(result.error)
                use(index, result)
            except (SparseError, OSError, MemoryError) as error:
                full = f"{files[index]}: there is not enough memory for its output"
                failures[files[index]] = full if isinstance(error, MemoryError) else str(error)
                if len(files) > 1:
                    warnings.warn(f"left out: {failures[files[index]]}", stacklevel=3)
    return failures


def _read(file: Path, pipeline: Pipeline, labels: bool | None) -> PointCloud:
    cloud = pipeline.reader.read(file, labels)
    if absent := fields.unfilled(file, cloud, pipeline.reader.fields):
        raise SparseError(
            f"{file}: it lacks {', '.join(absent)}, which the model takes (every value is 0)"
        )
    return cloud
