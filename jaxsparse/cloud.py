"""A point cloud on the host."""

import dataclasses
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from jaxsparse.errors import SparseError
from jaxsparse.targets import Motion, Target, moved, with_values
from jaxsparse.tensor.printing import describe

_NORMAL = re.compile(r"n(?:ormals?|orm)?[ _.]?([xyz])", re.IGNORECASE)


class _KeptNames(tuple[str, ...]):
    """Names that a cloud already had: `dataclasses.replace` passes them on with new features."""


@dataclasses.dataclass(frozen=True, eq=False, init=False, repr=False)
class PointCloud:
    """Points, with their features and labels if they have any.

    Attributes:
      xyz: float64 [N, 3].
      features: [N, C] or None. A vector [N] becomes one channel.
      labels: integers: [N], or a scalar for the whole cloud, or None. -1 means "ignore".
      feature_names: one name for each channel, or None. `dataclasses.replace` with another
        number of channels leaves None.
      crs: the coordinate system of `xyz` as WKT, or None if none is declared.
      targets: each `Target` by name. A plain array is one for each point.

    Examples:
      >>> cloud = js.data.PointCloud(np.eye(3), features=[0.2, 0.5, 0.9], labels=[0, 1, 1])
      >>> len(cloud.select(cloud.labels == 1))
      2
    """

    xyz: np.ndarray
    features: np.ndarray | None = None
    labels: np.ndarray | None = None
    feature_names: tuple[str, ...] | None = None
    crs: str | None = None
    targets: Mapping[str, Target] = dataclasses.field(default_factory=dict)

    def __init__(
        self,
        xyz: Any,
        features: Any = None,
        labels: Any = None,
        *,
        feature_names: Sequence[str] | None = None,
        crs: str | None = None,
        targets: Mapping[str, Any] | None = None,
    ) -> None:
        if crs is not None and not isinstance(crs, str):
            raise SparseError(f"crs must be WKT text or None, not a {type(crs).__name__}")
        xyz = np.asarray(xyz, np.float64)
        if xyz.ndim != 2 or xyz.shape[1] != 3:
            raise SparseError(f"xyz must be [N, 3]; got shape {xyz.shape}")
        if features is not None:
            features = np.asarray(features)
            features = features[:, None] if features.ndim == 1 else features
            if features.ndim != 2 or len(features) != len(xyz):
                raise SparseError(f"features must be [{len(xyz)}, C]; got shape {features.shape}")
        if labels is not None:
            labels = as_labels(labels, len(xyz))
        for name, value in (("xyz", xyz), ("features", features), ("labels", labels), ("crs", crs)):
            object.__setattr__(self, name, value)
        object.__setattr__(self, "feature_names", _as_names(feature_names, features))
        object.__setattr__(
            self, "targets", _as_targets({} if targets is None else targets, len(xyz))
        )

    def __len__(self) -> int:
        return len(self.xyz)

    def __repr__(self) -> str:
        parts = [f"xyz={describe(self.xyz)}"]
        if self.features is not None:
            parts.append(f"features={describe(self.features)}")
        if self.labels is not None:
            parts.append(f"labels={describe(self.labels) if self.labels.ndim else self.labels}")
        if self.feature_names:
            parts.append(f"feature_names={self.feature_names}")
        if self.targets:
            parts.append(f"targets={self.targets}")
        return f"{type(self).__name__}({', '.join(parts)})"

    def select(self, rows: Any) -> "PointCloud":
        """Returns the points that an index array, a mask or a slice picks."""
        features = None if self.features is None else self.features[rows]
        labels = self.labels if self.labels is None or self.labels.ndim == 0 else self.labels[rows]
        targets = {
            name: with_values(target, target.values[rows]) if target.per == "point" else target
            for name, target in self.targets.items()
        }
        names, xyz = self.feature_names, self.xyz[rows]
        return PointCloud(xyz, features, labels, feature_names=names, crs=self.crs, targets=targets)

    def transformed(self, motion: Motion, *, affine: bool = False) -> "PointCloud":
        """Moves the points by a smooth function of positions [K, 3], which is called many times.

        Targets follow by their kind, and so do normals among the features: those named `nx`, `ny`
        and `nz` or the like, or where features have no names, three in a row that vary and
        have unit length. Say that the function is `affine`, if it is, to save time.
        """
        features = self.features
        for columns in normal_columns(self):
            assert features is not None
            normals = moved(Target(features[:, columns], kind="normal"), motion, self.xyz, affine)
            features = features.astype(np.promote_types(features.dtype, np.float32))
            features[:, columns] = normals.values
        targets = {
            name: moved(target, motion, self.xyz, affine) for name, target in self.targets.items()
        }
        return dataclasses.replace(self, xyz=motion(self.xyz), features=features, targets=targets)

    def finite(self) -> "PointCloud":
        """Returns the points whose three coordinates are finite."""
        return self.select(np.isfinite(self.xyz).all(axis=1))


def as_labels(labels: Any, points: int) -> np.ndarray:
    """Returns one label for each point, or one for all, as an integer array."""
    array = np.asarray(labels)
    if array.size == 0 or array.dtype == bool:
        array = array.astype(np.int32)
    if not np.issubdtype(array.dtype, np.integer):
        raise SparseError(f"labels must be integers, not {array.dtype}")
    if array.shape not in ((), (points,)):
        raise SparseError(f"labels must be [{points}] or a scalar; got shape {array.shape}")
    return array


def _as_targets(targets: Mapping[str, Any], points: int) -> dict[str, Target]:
    if not isinstance(targets, Mapping) or not all(isinstance(name, str) for name in targets):
        raise SparseError('targets go by name: {"boxes": js.data.Target(array, "item", "box")}')
    checked = {name: t if isinstance(t, Target) else Target(t) for name, t in targets.items()}
    for name, target in checked.items():
        if target.per == "point" and len(target.values) != points:
            raise SparseError(
                f"the target {name!r} has {len(target.values)} rows for {points} points. For a "
                'list of another length, pass js.data.Target(array, per="item").'
            )
    return checked


def normal_columns(cloud: PointCloud) -> list[list[int]]:
    """Returns the columns x, y and z of each normal among the features."""
    if cloud.feature_names is not None:
        matches = enumerate(map(_NORMAL.fullmatch, cloud.feature_names))
        columns = {match[1].lower(): i for i, match in matches if match}
        return [[columns[axis] for axis in "xyz"]] if len(columns) == 3 else []
    if cloud.features is None or cloud.features.dtype.kind != "f" or len(cloud) == 0:
        return []
    sample, fits = cloud.features[:: 1 + len(cloud) // 1000].astype(np.float64), []
    for first in range(sample.shape[1] - 2):
        three = sample[:, first : first + 3]
        # One-hot codes have no negative entry, and a constant is no part of its neighbours.
        if (three < 0).any() and (np.ptp(three, axis=0) > 0).all():
            lengths = np.linalg.norm(three, axis=1)
            fits.append((np.quantile(abs(lengths[lengths != 0] - 1), 0.9), first))
    found: list[list[int]] = []
    for _, first in sorted(fit for fit in fits if fit[0] < 0.01):
        if all(abs(first - other[0]) > 2 for other in found):
            found.append([first, first + 1, first + 2])
    return found


def _as_names(names: Sequence[str] | None, features: np.ndarray | None) -> _KeptNames | None:
    channels = 0 if features is None else features.shape[1]
    if names is None or (isinstance(names, _KeptNames) and len(names) != channels):
        return None
    kept = _KeptNames([names] if isinstance(names, str) else names)
    if len(kept) != channels or not all(isinstance(name, str) for name in kept):
        raise SparseError(f"feature_names must be {channels} strings, one a channel; got {names}")
    return kept or None
