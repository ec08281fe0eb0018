"""How a file becomes a model's input, and which of the files' labels each class has."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from jaxsparse.data.cloud import PointCloud
from jaxsparse.data.formats.columns import AXES
from jaxsparse.errors import SparseError
from jaxsparse.tensor.arguments import static_int


@dataclasses.dataclass(frozen=True, kw_only=True)
class Schema:
    """What a model takes from a cloud, and what it gives back. A run stores it, for `predict`.

    Attributes:
      channels: the model's inputs in order: "x", "y", "z", or features by the names of `read`.
      ids: for each class, its labels in files. The first is the one that is written.
      ignored: labels that are known, and no class. Negative ones need not be listed.
      mean: is subtracted from the channels that it names.
      deviation: then divides those that it names.
      ranges: the usual least and greatest value of channels in training, before those two. A
        cloud that is far from them gets a warning.
      grounded: whether each tile is moved as `moved` says. Otherwise it keeps the file's frame.
      tile_voxels: a cloud of more voxels is cut into tiles of at most so many.
      tile_margin: how far a tile reaches into its neighbours, in voxels.
    """

    channels: tuple[str, ...]
    ids: tuple[tuple[int, ...], ...]
    ignored: tuple[int, ...] = ()
    mean: dict[str, float] = dataclasses.field(default_factory=dict)
    deviation: dict[str, float] = dataclasses.field(default_factory=dict)
    ranges: dict[str, tuple[float, float]] = dataclasses.field(default_factory=dict)
    grounded: bool = False
    tile_voxels: int = 2**17
    tile_margin: int = 32

    def __post_init__(self) -> None:
        try:
            plain = {  # So that a schema equals itself after a trip through JSON.
                "channels": tuple(self.channels),
                "ids": tuple(_whole(own) for own in self.ids),
                "ignored": _whole(self.ignored),
                "mean": {name: float(value) for name, value in self.mean.items()},
                "deviation": {name: float(value) for name, value in self.deviation.items()},
                "ranges": {name: (float(a), float(b)) for name, (a, b) in self.ranges.items()},
                "tile_voxels": static_int(self.tile_voxels, "tile_voxels", 1),
                "tile_margin": static_int(self.tile_margin, "tile_margin", 0),
            }
        except (TypeError, ValueError, AttributeError) as error:
            raise SparseError(f"a schema has an entry of the wrong kind: {error}") from None
        if isinstance(self.channels, str) or not self.channels:
            raise SparseError(f"a schema's channels are one name or more, not {self.channels!r}")
        for name, value in plain.items():
            object.__setattr__(self, name, value)
        self._check()

    def _check(self) -> None:
        listed = [*self.ignored, *(label for own in self.ids for label in own)]
        if not self.ids or not all(self.ids) or len(set(listed)) < len(listed):
            raise SparseError("a schema needs a label for each class, and may list no label twice")
        if other := sorted({*self.mean, *self.deviation, *self.ranges} - set(self.channels)):
            raise SparseError(f"{other[0]!r} is none of the schema's channels {self.channels}")
        if not all(map(math.isfinite, self.mean.values())) or not all(
            0 < value < math.inf for value in self.deviation.values()
        ):
            raise SparseError("a schema's means must be finite, and its deviations positive")

    def inputs(self, cloud: PointCloud) -> np.ndarray:
        """Returns float32 [N, channels], for a cloud that `moved` has returned."""
        inputs = np.empty((len(cloud), len(self.channels)), np.float32)
        columns = channel_columns(self, cloud)
        for i, (name, column) in enumerate(zip(self.channels, columns, strict=True)):
            centred = column.astype(np.float64) - self.mean.get(name, 0)
            inputs[:, i] = centred / self.deviation.get(name, 1)
        return inputs

    def moved(self, cloud: PointCloud) -> PointCloud:
        """Returns a tile of finite points in the model's frame.

        If `grounded`, its median x and y and its floor, the lowest hundredth, are then at zero.
        """
        return ground(cloud) if self.grounded else cloud

    def classes(self, labels: np.ndarray) -> np.ndarray:
        """Returns int32 [N]: the class of each of a file's labels [N], or -1."""
        pairs = sorted((label, index) for index, own in enumerate(self.ids) for label in own)
        known, classes = np.array(pairs).T
        at = np.searchsorted(known[:-1], labels)
        return np.where(known[at] == labels, classes.astype(np.int32)[at], np.int32(-1))


def stored_schema(record: Mapping[str, Any]) -> Schema:
    """The reverse of `dataclasses.asdict`, also after JSON."""
    try:
        return Schema(**record)
    except TypeError as error:
        raise SparseError(f"the schema is damaged, or from a newer version: {error}") from None


def feature_channels(schema: Schema) -> tuple[str, ...]:
    """Returns the channels that are not coordinates."""
    return tuple(name for name in schema.channels if name not in AXES)


def written_labels(schema: Schema) -> tuple[int, ...]:
    """Returns the label that a file gets for each class."""
    return tuple(own[0] for own in schema.ids)


def unknown_labels(schema: Schema, labels: np.ndarray) -> dict[int, int]:
    """Counts the points of each label that is neither a class nor ignored."""
    found, counts = np.unique(labels, return_counts=True)
    strange = (found >= 0) & (schema.classes(found) < 0) & ~np.isin(found, schema.ignored)
    return dict(zip(found[strange].tolist(), counts[strange].tolist(), strict=True))


def channel_columns(schema: Schema, cloud: PointCloud) -> list[np.ndarray]:
    """Returns a view of each channel's own values, or says which the cloud lacks."""
    found = named_columns(cloud)
    if missing := [name for name in schema.channels if name not in found]:
        unnamed = cloud.features is not None and cloud.feature_names is None
        raise SparseError(
            f"it lacks {', '.join(missing)}, which the model takes"
            + (" (its features have no names)" if unnamed else "")
        )
    return [found[name] for name in schema.channels]


def ground(cloud: PointCloud) -> PointCloud:
    """Moves the median x and y to zero, and also the floor: the lowest hundredth of the points."""
    if len(cloud) == 0:
        return cloud
    middle = np.quantile(cloud.xyz[:, :2], 0.5, axis=0, method="lower")
    floor = np.quantile(cloud.xyz[:, 2], 0.01, method="lower")
    return dataclasses.replace(cloud, xyz=cloud.xyz - (*middle, floor))


def named_columns(cloud: PointCloud) -> dict[str, np.ndarray]:
    """Returns a view of x, y, z and each feature that has a name."""
    features = () if cloud.features is None else cloud.features.T
    columns = dict(zip(cloud.feature_names or (), features, strict=False))
    return columns | dict(zip(AXES, cloud.xyz.T, strict=True))


def _whole(labels: Any) -> tuple[int, ...]:
    return tuple(static_int(label, "a label", 0) for label in labels)
