"""Labelling files, and scoring a run on labelled ones."""

import collections
import contextlib
import functools
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from flax import nnx
from jax.sharding import Mesh

from jaxsparse.data import PointCloud, Schema
from jaxsparse.data.datasets import fields
from jaxsparse.data.formats import check_labels, scans, write_labelled
from jaxsparse.data.schema import feature_channels, unknown_labels, written_labels
from jaxsparse.errors import SparseError
from jaxsparse.inference.paths import Job, Name, Names, as_paths, clouds_in, jobs_for, still_to_do
from jaxsparse.inference.pipeline import Pipeline, Result, Run
from jaxsparse.messages import some
from jaxsparse.train import Scores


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


def predict(
    run: Run,
    files: Names,
    out: Name,
    *,
    model: nnx.Module | None = None,
    mesh: Mesh | None = None,
    tile_voxels: int | None = None,
    skip_existing: bool = False,
    progress: bool = True,
) -> list[Path]:
    """Labels every row of each file, and returns the outputs: copies, or sidecars.

    Nothing is overwritten, and an output appears only when it is whole.

    Args:
      run: see `Labeller`, which also takes `model`, `mesh` and `tile_voxels`.
      files: one or more files and folders. A folder keeps its structure under `out`.
      out: a folder, which is made if need be.
      skip_existing: leaves out the files whose output is there, to go on after a stop.
      progress: whether to show a bar.

    Raises:
      FilesFailed: at the end, if a file could not be read, labelled or written.
    """
    jobs = jobs_for(as_paths(files), Path(out))
    if rest := still_to_do(jobs, skip_existing):
        pipeline = Pipeline(run, model, mesh, tile_voxels)
        failures = write_all(pipeline, rest, progress)
        done = [job.target for job in jobs if job.source not in failures]
        raise_for(failures, len(jobs), done, "--skip-existing goes on from here")
    return [job.target for job in jobs]


def evaluate(
    run: Run,
    files: Names,
    *,
    model: nnx.Module | None = None,
    mesh: Mesh | None = None,
    tile_voxels: int | None = None,
    progress: bool = True,
) -> Scores:
    """Scores a run against the files' own labels. The arguments are those of `predict`.

    Labels that the run does not know get a warning, and their points are not scored.
    """
    sources = [file for file, _ in clouds_in(as_paths(files))]
    if bare := [f for f in sources if f.suffix.lower() == ".bin" and not scans.label_file(f)]:
        raise SparseError(
            f"{bare[0]} has no labels ({len(bare)} of {len(sources)} files have none)"
        )
    pipeline = Pipeline(run, model, mesh, tile_voxels)
    scores, unknown = Scores(pipeline.class_names), collections.Counter[int]()
    first: dict[int, Path] = {}

    def score(index: int, result: Result) -> None:
        if result.labels is not None:
            finite = result.classes >= 0
            labels = result.labels[finite]
            scores.add(pipeline.schema.classes(labels), result.classes[finite])
            unknown.update(own := unknown_labels(pipeline.schema, labels))
            first.update({label: sources[index] for label in own if label not in first})

    failures = _for_each(pipeline, sources, score, labels=True, progress=progress)
    found = [f"{i} ({n:,} points, first in {first[i]})" for i, n in sorted(unknown.items())]
    if strange := some(found, 10):
        warnings.warn(f"not scored, as the run does not know these labels: {strange}", stacklevel=2)
    raise_for(failures, len(sources), scores, "the scores are those of the others")
    if not scores.confusion.any():
        known = list(written_labels(pipeline.schema))
        raise SparseError(f"no point of the files has one of the run's labels {known}")
    return scores


def write_all(pipeline: Pipeline, jobs: Sequence[Job], progress: bool) -> dict[Path, str]:
    """Writes each job's output, and returns the failures."""
    for job in jobs:
        _require_room(job.source, pipeline.schema)

    def write(index: int, result: Result) -> None:
        source, target = jobs[index]
        target.parent.mkdir(parents=True, exist_ok=True)
        write_labelled(source, target, pipeline.ids(result.classes))

    return _for_each(pipeline, [job.source for job in jobs], write, labels=False, progress=progress)


def raise_for(failures: dict[Path, str], total: int, partial: Any, advice: str) -> None:
    if failures:
        message = next(iter(failures.values()))
        if total > 1:
            rest = f"; {advice}" if len(failures) < total else ""
            message = f"{len(failures)} of {total} files failed{rest}. The first: {message}"
        raise FilesFailed(message, failures, partial)


def _for_each(
    pipeline: Pipeline,
    files: Sequence[Path],
    use: Callable[[int, Result], None],
    *,
    labels: bool,
    progress: bool,
) -> dict[Path, str]:
    readers = [(str(f), functools.partial(_read, f, pipeline.schema, labels)) for f in files]
    failures = {}
    with contextlib.closing(pipeline.results(readers, progress)) as results:
        for index, result in enumerate(results):
            try:
                if result.error is not None:
                    raise SparseError(result.error)
                use(index, result)
            except (SparseError, OSError) as error:
                failures[files[index]] = str(error)
                if len(files) > 1:
                    warnings.warn(f"left out: {error}", stacklevel=3)
    return failures


def _read(file: Path, schema: Schema, labels: bool) -> PointCloud:
    cloud = fields.read_fields(file, feature_channels(schema), labels)
    if absent := fields.unfilled(file, cloud):
        raise SparseError(
            f"{file}: it lacks {', '.join(absent)}, which the model takes (every value is 0)"
        )
    return cloud


def _require_room(source: Path, schema: Schema) -> None:
    """Raises if a file's format cannot hold a class. A damaged file is left to fail in its turn."""
    try:
        check_labels(source, [0])
    except SparseError:
        return
    check_labels(source, written_labels(schema))
