"""A folder of labelled clouds as a data set."""

import dataclasses
import math
import os
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from jaxsparse.data.cloud import PointCloud
from jaxsparse.data.dataset import Dataset
from jaxsparse.data.formats import read
from jaxsparse.data.listing import cloud_files, existing_folder, split_files
from jaxsparse.errors import SparseError

# Fields that tell of a surface, and that stay true when a cloud is turned.
FIELDS = ("red", "green", "blue", "nir", "intensity", "return_number", "number_of_returns")
MAX_CLASSES = 1000  # More are instance numbers, or a field that holds no labels.
_KEPT_POINTS = 20_000_000  # Up to so many stay in memory.


@dataclasses.dataclass(frozen=True)
class Schema:
    """What a model takes from files, and what it gives back.

    Attributes:
      ids: the files' label for each class.
      fields: the named features that follow the height as inputs.
      mean: of the height and of each field, in the training files.
      deviation: likewise.
    """

    ids: tuple[int, ...]
    fields: tuple[str, ...]
    mean: tuple[float, ...]
    deviation: tuple[float, ...]


class LabelledClouds(Dataset):
    """Files that `read` takes, with a label for each point. `LabelledClouds.split` makes two.

    Points that are not finite are dropped. Each cloud is moved so that its middle is at
    x = y = 0, and its floor (the lowest hundredth of its points) at z = 0. Labels that are not
    among the schema's ids become -1.
    """

    def __init__(self, files: Sequence[Path], schema: Schema) -> None:
        self.files, self.schema = list(files), schema
        self.class_names = tuple(map(str, schema.ids))
        self.in_features = 1 + len(schema.fields)
        self._kept: dict[int, PointCloud] = {}

    @classmethod
    def split(
        cls, root: str | os.PathLike[str], val: str | None = None, ignore: Collection[int] = ()
    ) -> tuple[Self, Self]:
        """Reads every cloud under a folder once, and returns a training and a validation set.

        The classes are the labels found. The inputs are the height, and those of `FIELDS` that all
        files have and that vary.

        Args:
          root: is searched at any depth.
          val: a pattern such as "tile_7*" for the validation files or folders. By default they
            are those in a folder `val`, or else in `test`, or else the last fifth by name. Those
            two folders never train, and where there is a folder `train`, only it does.
          ignore: labels that are no class, beside the negative ones.
        """
        root = existing_folder(root)
        train_files, val_files = split_files(root, cloud_files(root), val)
        summaries = [_summary(file) for file in (*train_files, *val_files)]
        ids = sorted({i for summary in summaries for i in summary.ids if i >= 0} - set(ignore))
        if not 2 <= len(ids) <= MAX_CLASSES:
            raise SparseError(
                f"the clouds in {root} have {len(ids)} classes, such as {ids[:5]}; training needs "
                f"from 2 to {MAX_CLASSES}"
            )
        shared = [name for name in FIELDS if all(name in summary.moments for summary in summaries)]
        training = summaries[: len(train_files)]
        moments = {name: _pooled(training, name) for name in ("z", *shared)}
        fields = tuple(name for name in shared if moments[name][1] > 0)
        mean, deviation = zip(*(moments[name] for name in ("z", *fields)), strict=True)
        schema = Schema(tuple(ids), fields, mean, tuple(value or 1.0 for value in deviation))
        return cls(train_files, schema), cls(val_files, schema)

    def __len__(self) -> int:
        return len(self.files)

    def __getitem__(self, index: int) -> PointCloud:
        if (cloud := self._kept.get(index)) is None:
            cloud = self._load(self.files[index])
            if len(cloud) * len(self) <= _KEPT_POINTS:
                self._kept[index] = cloud
        return cloud.select(np.arange(len(cloud)))  # A copy, which the caller may change.

    def describe(self, index: int) -> str:
        return str(self.files[index])

    def inputs(self, cloud: PointCloud) -> np.ndarray:
        """Returns the height and the fields, less their means, over their deviations."""
        assert cloud.features is not None
        columns = np.column_stack([cloud.xyz[:, 2], cloud.features])
        return ((columns - self.schema.mean) / self.schema.deviation).astype(np.float32)

    def _load(self, file: Path) -> PointCloud:
        xyz, labels, columns = _grounded(file)
        if missing := [name for name in self.schema.fields if name not in columns]:
            raise SparseError(f"{file} lacks {', '.join(missing)}, which the model takes")
        features = np.array([columns[name] for name in self.schema.fields], np.float32)
        ids, each = np.unique(labels, return_inverse=True)
        known = {label: index for index, label in enumerate(self.schema.ids)}
        classes = np.array([known.get(label, -1) for label in ids.tolist()], np.int32)
        return PointCloud(xyz, features.T.reshape(len(xyz), len(features)), classes[each])


class _Summary(NamedTuple):
    points: int
    ids: list[int]
    moments: dict[str, tuple[float, float]]  # Mean and variance.


def _grounded(file: Path) -> tuple[np.ndarray, np.ndarray, dict[str, np.ndarray]]:
    try:
        cloud = read(file).finite()
    except SparseError as error:
        raise SparseError(f"{error}. If it is no cloud, move it out of the folder.") from None
    if len(cloud) == 0:
        raise SparseError(f"{file} has no finite point")
    if cloud.labels is None or cloud.labels.ndim != 1:
        raise SparseError(f"{file} has no labels, and training needs one for each point")
    origin = *np.median(cloud.xyz[:, :2], axis=0), np.percentile(cloud.xyz[:, 2], 1)
    features = () if cloud.features is None else cloud.features.T
    columns = dict(zip(cloud.feature_names or (), features, strict=False))
    return cloud.xyz - origin, cloud.labels, {n: c for n, c in columns.items() if n in FIELDS}


def _summary(file: Path) -> _Summary:
    xyz, labels, columns = _grounded(file)
    moments = {}
    for name, column in (columns | {"z": xyz[:, 2]}).items():
        if not np.isfinite(column).all():
            raise SparseError(f"{file} has a value of {name} that is not finite")
        constant = column.min() == column.max()  # Whose mean might otherwise round.
        wide = column[: 1 if constant else None].astype(np.float64)
        moments[name] = float(wide.mean()), float(wide.var())
    return _Summary(len(xyz), np.unique(labels).tolist(), moments)


def _pooled(summaries: list[_Summary], name: str) -> tuple[float, float]:
    """Returns the mean and the deviation over all files."""
    means, variances = np.transpose([summary.moments[name] for summary in summaries])
    weights = [summary.points for summary in summaries]
    mean = means[0] + np.average(means - means[0], weights=weights)
    return float(mean), math.sqrt(np.average(variances + (means - mean) ** 2, weights=weights))
