"""Makes a cloud of named columns, with one name for one meaning in every format."""

import collections
import re
from collections.abc import Iterable

import numpy as np

from jaxsparse.data.cloud import PointCloud
from jaxsparse.data.formats.limits import check_columns
from jaxsparse.errors import SparseError

Column = tuple[str, np.ndarray]  # The values are [N], or [N, K] for a field of K values.

AXES = ("x", "y", "z")
# Where a file has several of these, the earliest here gives the labels and the rest are features.
LABELS = (
    *("label", "labels", "classification", "class", "classes", "class_id", "label_id"),
    *("semantic", "semantics", "semantic_label", "semantic_class", "sem_class", "category"),
)
_OTHER_SPELLINGS = {
    "red": ("r", "diffuse_red"),
    "green": ("g", "diffuse_green"),
    "blue": ("b", "diffuse_blue"),
    "alpha": ("diffuse_alpha",),
    "nx": ("normal_x",),
    "ny": ("normal_y",),
    "nz": ("normal_z",),
    "intensity": ("i", "remission"),
    "ring": ("ring_index", "laser_id", "laser_number"),
    "return_number": ("return_num",),
    "number_of_returns": ("num_returns",),
    "nir": ("infrared", "near_infrared"),
}
_NAMES = {label.replace("_", ""): label for label in LABELS} | {
    spelling.replace("_", ""): name
    for name, others in _OTHER_SPELLINGS.items()
    for spelling in (name, *others)
}
# The names that stand in for an axis which a file lacks.
_SURVEY_AXES = {
    "x": ("easting", "east"),
    "y": ("northing", "north"),
    "z": ("elevation", "height", "altitude"),
}


def standard_name(name: str) -> str:
    """Returns a field's name in snake case, without a unit or CloudCompare's `scalar_`."""
    name = re.sub(r"(?<=\w)\s?[(\[][^\d()\[\]]*[)\]]$", "", name.strip())
    name = re.sub(r"(?<=[a-z])(?=[A-Z][a-z])", "_", name).lower()
    name = "_".join(re.findall(r"[^\W_]+", name)).removeprefix("scalar_")
    return _NAMES.get(name.replace("_", ""), name)


def standard_names(names: Iterable[str]) -> list[str]:
    """Returns the standard names of one file's fields."""
    result = [standard_name(name) for name in names]
    for axis, others in _SURVEY_AXES.items():
        found = [name for name in (axis, *others) if name in result]
        if found:
            result[result.index(found[0])] = axis
    return result


def assemble(columns: Iterable[Column]) -> PointCloud:
    """Returns the cloud whose coordinates, labels and features are these columns."""
    fields = list(columns)
    names = standard_names(name for name, _ in fields)
    check_columns(sum(1 if values.ndim == 1 else values.shape[1] for _, values in fields))
    flat = [
        column
        for index, (name, (_, values)) in enumerate(zip(names, fields, strict=True))
        for column in _flatten(name or f"column_{index}", values)
    ]
    counts = collections.Counter(name for name, _ in flat)
    for axis in AXES:
        if counts[axis] != 1:
            raise SparseError(
                f"one field must be named {axis}, and {counts[axis]} are among "
                f"{[name for name, _ in fields[:20]]}"
            )
    named = _distinct(flat)
    xyz = np.stack([named.pop(axis) for axis in AXES], axis=1, dtype=np.float64)
    label = next((name for name in LABELS if name in named), None)
    labels = None if label is None else whole_labels(named.pop(label), f"the field {label}")
    if not named:
        return PointCloud(xyz, None, labels)
    dtype = np.result_type(np.float32, *{values.dtype for values in named.values()})
    features = np.stack(list(named.values()), axis=1, dtype=dtype)
    return PointCloud(xyz, features, labels, tuple(named))


def unnamed(table: np.ndarray) -> PointCloud:
    """Returns the cloud of a table whose first three columns are x, y and z."""
    check_columns(table.shape[1])
    features = table[:, 3:].astype(np.result_type(np.float32, table.dtype))
    return PointCloud(np.ascontiguousarray(table[:, :3]), features if features.shape[1] else None)


def whole_labels(values: np.ndarray, source: str) -> np.ndarray:
    """Returns class ids as int32, or as int64 where they need it. NaN becomes -1."""
    if values.dtype.kind == "f":
        values = np.where(np.isnan(values), -1, values)
    labels = values.astype(np.int64)
    if (wrong := np.flatnonzero(labels != values)).size:
        raise SparseError(
            f"labels must be whole numbers, and {source} holds {values[wrong[0]]} "
            f"for point {wrong[0] + 1}"
        )
    narrow = labels.astype(np.int32)
    return narrow if np.array_equal(narrow, labels) else labels


def _flatten(name: str, values: np.ndarray) -> list[Column]:
    if values.ndim == 1 or values.shape[1] == 1:
        return [(name, values.reshape(-1))]
    return [(f"{name}_{index}", column) for index, column in enumerate(values.T)]


def _distinct(columns: list[Column]) -> dict[str, np.ndarray]:
    """Numbers the later uses of a name: `time`, `time_2`."""
    named: dict[str, np.ndarray] = {}
    uses: collections.Counter[str] = collections.Counter()
    for name, values in columns:
        unique = name
        while unique in named:
            uses[name] += 1
            unique = f"{name}_{uses[name] + 1}"
        named[unique] = values
    return named
