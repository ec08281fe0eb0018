"""Row counts that a stream of batches shares, so that it compiles only a few times."""

import dataclasses
import math
from collections.abc import Callable, Mapping
from typing import Any, Self, TypeVar

from jaxsparse.errors import SparseError
from jaxsparse.tensor import count_voxels
from jaxsparse.tensor.layout import Layout, Stride, map_layouts

Tree = TypeVar("Tree")
STRIDES = (1, 2, 4, 8, 16, 32, 64, 128)


@dataclasses.dataclass
class CapacityPlan:
    """The rows to reserve on each device. Pass one plan to every `collate` call; it only grows.

    Attributes:
      points: the rows of the points.
      voxels: the rows of the voxels at each stride.
      headroom: the share of rows to spare when growing. More means fewer compilations, and more
        padding.
      counted: the rows that `grow_for` has found, for each generation of sites.
    """

    points: int = 0
    voxels: dict[int, int] = dataclasses.field(default_factory=dict)
    headroom: float = 0.1
    counted: list[dict[Stride, int]] = dataclasses.field(default_factory=list)

    def __post_init__(self) -> None:
        if not 0 <= self.headroom < math.inf:
            raise SparseError(f"headroom must be 0 or more, not {self.headroom}")

    def grow(self, points: int, voxels: Mapping[int, int]) -> None:
        """Makes room for these counts.

        If one does not fit, all get headroom at once, as each change costs a compilation.
        """
        if points <= self.points and all(n <= self.voxels.get(s, -1) for s, n in voxels.items()):
            return
        self.points = max(self.points, self._rows_for(points))
        for stride, count in voxels.items():
            rows = min(self._rows_for(count), self.points)
            self.voxels[stride] = max(self.voxels.get(stride, 0), rows, count)

    def grow_for(self, function: Callable[[Any], Any], x: Any, *, mapped: bool = False) -> bool:
        """Makes room for every voxel set in `function(x)`, and says whether that took more rows.

        It is for the sets that `collate` cannot count, such as those after `splat` or
        `expand=True`. The arguments are those of `js.count_voxels`.
        """
        counts = count_voxels(function, x, mapped=mapped)
        self.counted += [{} for _ in counts[len(self.counted) :]]
        sets = [
            (rows, stride, count)
            for rows, generation in zip(self.counted, counts, strict=False)
            for stride, count in generation.items()
        ]
        if all(count <= rows.get(stride, -1) for rows, stride, count in sets):
            return False
        for rows, stride, count in sets:
            rows[stride] = max(rows.get(stride, 0), self._rows_for(count))
        return True

    def apply(self, x: Tree) -> Tree:
        """Gives the tensors in a pytree the rows that `grow_for` has found. `collate` does too."""

        def roomy(layout: Layout) -> Layout:
            own, (first, *later) = layout.capacities, self.counted or [{}]
            return layout.with_capacities(
                {stride: max(rows, own.get(stride, 0)) for stride, rows in first.items()}, *later
            )

        return map_layouts(roomy, x)

    def record(self) -> dict[str, Any]:
        """Returns the plan as JSON can hold it, for a checkpoint."""
        counted = [sorted(rows.items()) for rows in self.counted]
        return vars(self) | {"voxels": sorted(self.voxels.items()), "counted": counted}

    @classmethod
    def from_record(cls, record: Mapping[str, Any]) -> Self:
        counted = [{tuple(stride): n for stride, n in rows} for rows in record["counted"]]
        return cls(record["points"], dict(record["voxels"]), record["headroom"], counted)

    def _rows_for(self, count: int) -> int:
        # Small counts vary more in proportion, and their padding costs little.
        wanted = math.ceil(count + self.headroom * (count + 40 * math.sqrt(count)))
        step = max(64, 1 << max(wanted.bit_length() - 5, 0))
        return max(1, -(-wanted // step)) * step
