"""One pass over a folder's files, to find their classes, their fields and their tiles."""

import collections
import math
import warnings
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from jaxsparse.data.cloud import PointCloud
from jaxsparse.data.datasets import fields
from jaxsparse.data.schema import Schema, feature_channels, ground, named_columns, unknown_labels
from jaxsparse.data.tiles import cut
from jaxsparse.errors import SparseError
from jaxsparse.messages import progress_bar, some
from jaxsparse.processes import map_shared, place

# Fields that tell of a surface, and that stay true when a cloud is turned.
FIELDS = ("red", "green", "blue", "nir", "intensity", "return_number", "number_of_returns")
MAX_CLASSES = 1000  # More are instance numbers, or a field that holds no labels.
_STRAY = 0.01  # Of the points of a file's fullest tile.


class Summary(NamedTuple):
    """What a file holds, in values that JSON can carry.

    Attributes:
      tiles: the points of each tile, margin included. None for an empty file.
      ids: the labels of its finite points.
      moments: the count, mean and variance of the height and of each field.
      ranges: of each field.
    """

    tiles: list[int]
    ids: list[int]
    moments: dict[str, tuple[int, float, float]]
    ranges: dict[str, fields.Range]


def survey(
    files: Sequence[Path], voxel_size: float, voxels: int, margin: int
) -> dict[Path, Summary]:
    """Reads each file once, on one of the processes. It leaves out the empty ones, and says so."""

    def summarise(file: Path) -> Summary:
        summary = _summary(file, voxel_size, voxels, margin)
        bar.update()
        return summary

    share = len(files[:: place()[1]])
    with progress_bar(share, "read", unit="file", delay=5) as bar:
        records = map_shared(summarise, files)
    summaries = {file: Summary(*record) for file, record in zip(files, records, strict=True)}
    if empty := [file for file, summary in summaries.items() if not summary.tiles]:
        warnings.warn(f"left out as empty, with no finite point: {some(empty)}", stacklevel=2)
    return {file: summary for file, summary in summaries.items() if summary.tiles}


def strays(tiles: Sequence[int]) -> list[bool]:
    """Says which of a file's tiles hold too few points to learn from."""
    least = _STRAY * max(tiles, default=0)
    return [points < least for points in tiles]


def find_schema(
    training: dict[Path, Summary], validation: dict[Path, Summary], ignore: Collection[int]
) -> Schema:
    """Returns the training files' labels as classes, and the height and fields as inputs."""
    everything = training | validation
    ids = sorted({i for summary in training.values() for i in summary.ids if i >= 0} - set(ignore))
    if not 2 <= len(ids) <= MAX_CLASSES:
        raise SparseError(
            f"the training files ({some(training)}) have {len(ids)} classes, such as {ids[:5]}; "
            f"training needs from 2 to {MAX_CLASSES}"
        )
    _warn_of_labels(validation, ids, ignore, {i for s in everything.values() for i in s.ids})
    moments = {
        name: _pooled([summary.moments[name] for summary in training.values()])
        for name in ("z", *_shared_fields(everything))
    }
    names = [name for name in moments if name != "z" and moments[name][2] > 0]
    _warn_of_ranges(everything, names)
    ranges = {name: np.array([s.ranges[name] for s in training.values()]) for name in names}
    return Schema(
        channels=("z", *names),
        ids=tuple((label,) for label in ids),
        ignored=tuple(sorted({label for label in ignore if label >= 0})),
        mean={name: moments[name][1] for name in ("z", *names)},
        deviation={name: math.sqrt(moments[name][2]) or 1.0 for name in ("z", *names)},
        ranges={name: (limits.min(), limits.max()) for name, limits in ranges.items()},
        grounded=True,
    )


def require_fit(summaries: dict[Path, Summary], schema: Schema) -> None:
    """Raises if a file lacks one of a schema's inputs, and warns of labels that it lacks."""
    for name in feature_channels(schema):
        if lacking := [file for file, summary in summaries.items() if name not in summary.ranges]:
            raise SparseError(f"the model takes {name}, which is missing in {some(lacking)}")
    unknown = {file: unknown_labels(schema, np.array(s.ids, int)) for file, s in summaries.items()}
    if files := [file for file, labels in unknown.items() if labels]:
        labels = sorted({label for file in files for label in unknown[file]})
        warnings.warn(
            f"the model has no class for the labels {some(labels, 10)} of {some(files)}. Their "
            "points are neither learnt from nor scored.",
            stacklevel=2,
        )


def _summary(file: Path, voxel_size: float, voxels: int, margin: int) -> Summary:
    if file.is_file() and file.stat().st_size == 0:
        return Summary([], [], {}, {})
    try:
        cloud = fields.read_fields(file, FIELDS, labels=True)
    except SparseError as error:
        raise SparseError(f"{error}. If it is not to train on, move it out.") from None
    if not (tiles := cut(cloud.xyz, voxel_size, voxels, margin)):
        return Summary([], [], {}, {})
    finite, absent = np.isfinite(cloud.xyz).all(axis=1), fields.unfilled(file, cloud)
    sizes, moments, ranges = [len(tile.rows) for tile in tiles], {}, {}
    for name, column in named_columns(cloud).items():
        if name in FIELDS and name not in absent:
            values = column[finite]
            try:
                fields.require_finite(name, values)
            except SparseError as error:
                raise SparseError(f"{file}: {error}") from None
            moments[name], ranges[name] = _moments(values), fields.usual_range(values)
    kept = (tile for tile, stray in zip(tiles, strays(sizes), strict=True) if not stray)
    heights = (ground(PointCloud(cloud.xyz[rows])).xyz[core, 2] for rows, core in kept)
    moments["z"] = _pooled([_moments(values) for values in heights])
    assert cloud.labels is not None
    return Summary(sizes, np.unique(cloud.labels[finite]).tolist(), moments, ranges)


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
    lacking = {n: tuple(f for f, s in summaries.items() if n not in s.ranges) for n in FIELDS}
    partial = collections.defaultdict(list)
    for name, files in lacking.items():
        if 0 < len(files) < len(summaries):
            partial[files].append(name)
    for files, names in partial.items():
        warnings.warn(
            f"the model will not take {', '.join(names)}: missing in {some(files)}", stacklevel=2
        )
    return [name for name in FIELDS if not lacking[name]]


def _warn_of_labels(
    validation: dict[Path, Summary], ids: list[int], ignore: Collection[int], found: set[int]
) -> None:
    new = {label for label in found if label >= 0} - {*ids, *ignore}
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


def _warn_of_ranges(summaries: dict[Path, Summary], names: list[str]) -> None:
    middle = len(summaries) // 2
    usual = {
        name: sorted((s.ranges[name] for s in summaries.values()), key=fields.size)[middle]
        for name in names
    }
    if odd := [file for file, s in summaries.items() if fields.unlike(s.ranges, usual)]:
        what = f"{odd[0]} (as in {some(odd[1:])})" if odd[1:] else str(odd[0])
        fields.warn_if_unlike(what, summaries[odd[0]].ranges, usual, "in other files")
