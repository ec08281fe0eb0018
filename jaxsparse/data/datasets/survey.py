"""One pass over a folder's files, to find their classes, their fields and their tiles."""

import collections
import math
import warnings
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from jaxsparse.data import terrain
from jaxsparse.data.datasets import fields
from jaxsparse.data.datasets.classes import Named, find_classes
from jaxsparse.data.scenes import Reader, is_las
from jaxsparse.data.schema import Schema, feature_channels, named_columns, unknown_labels
from jaxsparse.data.voxels import VoxelSize, across
from jaxsparse.errors import SparseError
from jaxsparse.formats.reading import errors_name_file
from jaxsparse.messages import progress_bar, some
from jaxsparse.processes import map_shared, rank_and_count

# Fields that tell of a surface, and that stay true when a cloud is rotated.
FIELDS = ("red", "green", "blue", "nir", "intensity", "return_number", "number_of_returns")
_STRAY = 0.01  # Of the points of a file's fullest tile.


class Summary(NamedTuple):
    """What the usable points of a file hold, in values that JSON can carry.

    Attributes:
      tiles: the points of each tile, margin included. None for an empty file.
      ids: their labels, less the negative ones.
      counts: the points of each of those.
      moments: the count, mean and variance of each field, with colours as fractions.
      unit: the one that the file declares.
      las: whether its labels are the classes of LAS.
    """

    tiles: list[int]
    ids: list[int]
    counts: list[int]
    moments: dict[str, tuple[int, float, float]]
    unit: str | None = None
    las: bool = False


def survey(
    files: Sequence[Path], reader: Reader, voxel_size: VoxelSize, voxels: int, margin: int
) -> dict[Path, Summary]:
    """Reads each file once, on one of the processes. It names those that it leaves out."""

    def summarise(file: Path) -> Summary:
        summary = _summary(file, reader, voxel_size, voxels, margin)
        bar.update()
        return summary

    share = len(files[:: rank_and_count()[1]])
    with progress_bar(share, "read", unit="file", delay=5) as bar:
        records = map_shared(summarise, files)
    summaries = {file: Summary(*record) for file, record in zip(files, records, strict=True)}
    if empty := [file for file, summary in summaries.items() if not summary.tiles]:
        warnings.warn(f"left out as empty, with no usable point: {some(empty)}", stacklevel=2)
    if raw := [file for file, s in summaries.items() if s.tiles and s.las and not s.ids]:
        warnings.warn(f"left out as never classified, with only class 0: {some(raw)}", stacklevel=2)
    left_out = {*empty, *raw}
    return {file: summary for file, summary in summaries.items() if file not in left_out}


def strays(tiles: Sequence[int]) -> list[bool]:
    """Says which of a file's tiles hold too few points to learn from."""
    least = _STRAY * max(tiles, default=0)
    return [points < least for points in tiles]


def find_schema(
    training: dict[Path, Summary],
    validation: dict[Path, Summary],
    reader: Reader,
    voxel_size: VoxelSize,
    named: Named,
    ignore: Collection[int],
) -> Schema:
    """Returns the training files' labels as classes, and heights, shapes and fields as inputs."""
    everything, counts = training | validation, collections.Counter[int]()
    for summary in training.values():
        counts.update(dict(zip(summary.ids, summary.counts, strict=True)))
    classes = find_classes(counts, named, ignore, all(s.las for s in training.values()))
    ids = [label for own in classes.ids for label in own]
    found = {label for summary in everything.values() for label in summary.ids}
    _warn_of_labels(validation, ids, ignore, found | set(reader.noise))
    moments = {
        name: _pooled([summary.moments[name] for summary in training.values()])
        for name in _shared_fields(everything)
    }
    names = [name for name in moments if moments[name][2] > 0]
    scaled = [name for name in names if name != "intensity"]  # Its neighbours standardise that.
    return Schema(
        channels=(*terrain.HEIGHTS, *terrain.SHAPES, *names),
        **classes._asdict(),
        ignored=tuple(sorted({label for label in ignore if label >= 0})),
        mean=dict.fromkeys(terrain.SHAPES, 0.5) | {name: moments[name][1] for name in scaled},
        deviation=dict.fromkeys(terrain.SHAPES, 0.3)
        | {name: math.sqrt(moments[name][2]) for name in scaled},
        unit="m",
        file_unit=reader.unit or _usual_unit(everything),
        columns=tuple(reader.columns) if reader.columns else None,
        terrain=across(voxel_size),
    )


def require_fit(summaries: dict[Path, Summary], schema: Schema) -> None:
    """Raises if a file lacks one of a schema's inputs, and warns of labels that it lacks."""
    for name in feature_channels(schema):
        if lacking := [file for file, summary in summaries.items() if name not in summary.moments]:
            raise SparseError(f"the model takes {name}, which is missing in {some(lacking)}")
    unknown = {file: unknown_labels(schema, np.array(s.ids, int)) for file, s in summaries.items()}
    if files := [file for file, labels in unknown.items() if labels]:
        labels = sorted({label for file in files for label in unknown[file]})
        warnings.warn(
            f"the model has no class for the labels {some(labels, 10)} of {some(files)}. Their "
            "points are neither learnt from nor scored.",
            stacklevel=2,
        )


def _summary(
    file: Path, reader: Reader, voxel_size: VoxelSize, voxels: int, margin: int
) -> Summary:
    if file.is_file() and file.stat().st_size == 0:
        return Summary([], [], [], {})
    try:
        whole = reader.read(file, labels=True)
    except SparseError as error:
        raise SparseError(f"{error}. If it is not to train on, move it out.") from None
    with errors_name_file(file):
        scene = reader.scene(reader.usable(whole))
        if not (tiles := scene.tiles(voxel_size, voxels, margin)):
            return Summary([], [], [], {})
    present = set(reader.fields) - set(fields.unfilled(file, whole, reader.fields))
    columns = named_columns(terrain.colour_fractions(scene.cloud))
    labels = scene.cloud.labels
    assert labels is not None
    ids, counts = np.unique(labels[labels >= 0], return_counts=True)
    return Summary(
        [len(tile.rows) for tile in tiles],
        ids.tolist(),
        counts.tolist(),
        {name: _moments(values) for name, values in columns.items() if name in present},
        reader.declared_unit(whole.crs) if reader.converts else None,
        is_las(whole),
    )


def _usual_unit(summaries: dict[Path, Summary]) -> str | None:
    """A file that declares no unit is in metres, unless others of the folder are not."""
    others = {file: s.unit for file, s in summaries.items() if s.unit not in ("m", None)}
    if others and (bare := [file for file, s in summaries.items() if s.unit is None]):
        file, unit = next(iter(others.items()))
        raise SparseError(
            f"{file} has the unit {unit}, and none is declared in {some(bare)}. Give theirs with "
            "--unit or unit=."
        )
    return None if others else "m"


def _moments(values: np.ndarray) -> tuple[int, float, float]:
    if values.min() == values.max():  # Whose mean might otherwise round.
        return len(values), float(values[0]), 0.0
    return len(values), float(values.mean(dtype=np.float64)), float(values.var(dtype=np.float64))


def _pooled(parts: Sequence[tuple[int, float, float]]) -> tuple[int, float, float]:
    counts, means, variances = np.transpose(parts)
    mean = means[0] + np.average(means - means[0], weights=counts)
    variance = np.average(variances + (means - mean) ** 2, weights=counts)
    return int(counts.sum()), float(mean), float(variance)


def _shared_fields(summaries: dict[Path, Summary]) -> list[str]:
    lacking = {n: tuple(f for f, s in summaries.items() if n not in s.moments) for n in FIELDS}
    partial = collections.defaultdict(list)
    for name, files in lacking.items():
        if files and any(name in s.moments and s.moments[name][2] for s in summaries.values()):
            partial[files].append(name)
    for files, names in partial.items():
        warnings.warn(
            f"the model will not take {', '.join(names)}: missing in {some(files)}", stacklevel=2
        )
    return [name for name in FIELDS if not lacking[name]]


def _warn_of_labels(
    validation: dict[Path, Summary], ids: list[int], ignore: Collection[int], found: set[int]
) -> None:
    new = found - {*ids, *ignore}
    if files := [file for file, summary in validation.items() if new & set(summary.ids)]:
        warnings.warn(
            f"no training file has the labels {some(sorted(new), 10)} of {some(files)}. They "
            "are no classes, and their points are not scored.",
            stacklevel=2,
        )
    if not any(set(summary.ids) & set(ids) for summary in validation.values()):
        raise SparseError(
            f"no point of the validation files ({some(validation)}) has one of the classes "
            f"{some(ids, 10)}. Hold out others."
        )
    if absent := sorted({label for label in ignore if label >= 0} - found):
        warnings.warn(f"no file has the labels to ignore: {some(absent, 10)}", stacklevel=2)
