"""The fields that a labelled copy changes or gains."""

import dataclasses
from collections.abc import Iterable

import numpy as np

from jaxsparse.errors import SparseError
from jaxsparse.formats.columns import (
    AXES,
    free_label,
    label_place,
    standard_name,
    standard_names,
)
from jaxsparse.formats.from_cloud import check_name

CONFIDENCE = "confidence"
FLOAT, INTEGER = np.dtype("<f4"), np.dtype("<i4")


@dataclasses.dataclass(frozen=True)
class Update:
    """A value for each point, for the field `name`, or else for the one that gives the labels."""

    name: str | None
    values: np.ndarray

    @property
    def is_labels(self) -> bool:
        return self.name != CONFIDENCE

    def column_in(self, names: Iterable[str]) -> int | None:
        """Returns which of a file's fields takes the values, in any spelling that `read` takes."""
        if self.name is None:
            return label_place(names)
        names = list(names)
        standard, wanted = standard_names(names), standard_name(self.name)
        if self.name not in names and wanted not in standard:
            return None
        place = names.index(self.name) if self.name in names else standard.index(wanted)
        if standard[place] in AXES:
            raise SparseError(f"its field {names[place]} is a coordinate, so it cannot take labels")
        return place

    def new_name(self, names: Iterable[str]) -> str:
        """Returns the name for the field in a file where `column_in` finds none of one value."""
        if self.name in (names := list(names)):
            raise SparseError(f"its field {self.name} has several values for each point")
        return self.name or free_label(names)

    def stored_type(self, choices: Iterable[np.dtype]) -> np.dtype:
        """Returns the first of the types that holds the values."""
        if not self.is_labels:
            return next(dtype for dtype in choices if dtype.kind == "f")
        ends = int(self.values.min(initial=0)), int(self.values.max(initial=0))
        return next(dtype for dtype in choices if all(end in whole_range(dtype) for end in ends))


def whole_range(dtype: np.dtype) -> range:
    """Returns the run of whole numbers that a type holds exactly."""
    if dtype.kind == "f":
        limit = 2 ** (np.finfo(dtype).nmant + 1)
        return range(-limit, limit + 1)
    return range(np.iinfo(dtype).min, np.iinfo(dtype).max + 1)


def check_field(field: str | None) -> None:
    if field is not None:
        check_name(field, "a field")
        if standard_name(field) in (*AXES, CONFIDENCE, "rgb", "rgba"):
            raise SparseError(f"labels cannot go to a field named {field}: choose another name")
