"""Predictions in the form that SemanticKITTI's benchmark takes."""

import os
import warnings
import zipfile
from collections.abc import Sequence
from pathlib import Path

from jax.sharding import Mesh

from jaxsparse.data import SemanticKITTI
from jaxsparse.data.adjoining import Adjoining
from jaxsparse.data.datasets.semantickitti import SCHEMA, SPLITS
from jaxsparse.data.schema import written_labels
from jaxsparse.errors import SparseError
from jaxsparse.formats.atomic import whole_file
from jaxsparse.inference.files import Output, raise_for, write_all
from jaxsparse.inference.paths import Job, Name, still_to_do
from jaxsparse.inference.pipeline import Pipeline, Run
from jaxsparse.runs.trained import Model


def write_submission(
    run: Run,
    root: Name,
    out: Name,
    *,
    model: Model | None = None,
    mesh: Mesh | None = None,
    tile_voxels: int | None = None,
    views: int = 1,
    skip_existing: bool = False,
    progress: bool = True,
) -> Path:
    """Labels the test sequences, and returns `out/submission.zip`.

    The archive's files, `sequences/SS/predictions/NNNNNN.label`, stay beside it. `root` is the data
    set's folder, and the other arguments are those of `predict`.

    Examples:
      >>> options = {"model": nn.Linear, "progress": False}
      >>> inference.write_submission("RUN", "KITTI", "out", **options).name
      'submission.zip'
    """
    out, archive = Path(out), Path(out, "submission.zip")
    scans = SemanticKITTI(root, "test").files
    if os.path.lexists(archive):
        raise SparseError(f"{archive} exists already, and nothing is overwritten")
    jobs = [
        Job(scan, out / "sequences" / scan.parts[-3] / "predictions" / f"{scan.stem}.label")
        for scan in scans
    ]
    rest = still_to_do(jobs, skip_existing)
    pipeline = Pipeline(run, model, mesh, tile_voxels, views=views)
    if written_labels(pipeline.schema) != written_labels(SCHEMA):
        raise SparseError(
            f"a submission needs SemanticKITTI's {len(SCHEMA.ids)} classes, but the run has "
            f"{', '.join(pipeline.class_names)}"
        )
    if missing := sorted({f"{n:02d}" for n in SPLITS["test"]} - {s.parts[-3] for s in scans}):
        warnings.warn(
            f"{root} lacks the test sequences {', '.join(missing)}, which the benchmark requires",
            stacklevel=2,
        )
    alone = Adjoining([], pipeline.schema, pipeline.reader)
    failures = write_all(pipeline, alone, rest, Output(), progress)
    raise_for(failures, len(jobs), None, "there is no archive, and --skip-existing goes on")
    _pack([job.target.relative_to(out) for job in jobs], archive)
    return archive


def _pack(files: Sequence[Path], archive: Path) -> None:
    """The benchmark's validator looks for an entry for each folder too."""
    folders = {folder for file in files for folder in file.parents[:-1]}
    try:
        with (
            whole_file(archive, replace=False) as file,
            zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, strict_timestamps=False) as packed,
        ):
            for name in sorted({*folders, *files}):
                packed.write(archive.parent / name, name.as_posix())
    except OSError as error:
        raise SparseError(f"{archive}: {error.strerror or error}") from None
