"""Row counts that a stream of batches shares, so that it compiles only a few times."""

import dataclasses
import math
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from jaxsparse.errors import SparseError
from jaxsparse.tensor import count_voxels
from jaxsparse.tensor.layout import Layout, Stride, map_layouts

Tree = TypeVar("Tree")
STRIDES = (1, 2, 4, 8, 16, 32, 64, 128)


@dataclasses.dataclass(kw_only=True)
class CapacityPlan:
    """The rows to reserve on each device. Pass one plan to every `collate` call; it only grows.

    Attributes:
      points: the rows of the points, padding included. Set it to start with that many.
      headroom: the share of rows to spare when growing. More means fewer compilations, and more
        padding.
    """

    points: int = 0
    headroom: float = 0.1
    # The rows at each stride, and those that `grow_for` has found for each generation of sites.
    _voxels: dict[int, int] = dataclasses.field(default_factory=dict, init=False, repr=False)
    _counted: list[dict[Stride, int]] = dataclasses.field(
        default_factory=list, init=False, repr=False
    )

    def __post_init__(self) -> None:
        if not 0 <= self.headroom < math.inf:
            raise SparseError(f"headroom must be 0 or more, not {self.headroom}")

    def grow_for(self, function: Callable[[Any], Any], x: Any, *, mapped: bool = False) -> bool:
        """Makes room for every voxel set in `function(x)`, and says whether that took more rows.

        It is for the sets that `collate` cannot count, such as those after `splat` or
        `expand=True`. The arguments are those of `js.count_voxels`.
        """
        counts = count_voxels(function, x, mapped=mapped)
        self._counted += [{} for _ in counts[len(self._counted) :]]
        sets = [
            (rows, stride, count)
            for rows, generation in zip(self._counted, counts, strict=False)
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
            own, (first, *later) = layout.capacities, self._counted or [{}]
            return layout.with_capacities(
                {stride: max(rows, own.get(stride, 0)) for stride, rows in first.items()}, *later
            )

        return map_layouts(roomy, x)

    def _rows_for(self, count: int) -> int:
        # Small counts vary more in proportion, and their padding costs little.
        wanted = math.ceil(count + self.headroom * (count + 40 * math.sqrt(count)))
        step = max(64, 1 << max(wanted.bit_length() - 5, 0))
        return max(1, -(-wanted // step)) * step


def grow(plan: CapacityPlan, points: int, voxels: Mapping[int, int]) -> dict[int, int]:
    """Makes room for these counts, and returns the plan's rows at each stride.

    If one does not fit, all get headroom at once, as each change costs a compilation.
    """
    if points > plan.points or any(n > plan._voxels.get(s, -1) for s, n in voxels.items()):
        plan.points = max(plan.points, plan._rows_for(points))
        for stride, count in voxels.items():
            rows = min(plan._rows_for(count), plan.points)
            plan._voxels[stride] = max(plan._voxels.get(stride, 0), rows, count)
    return dict(plan._voxels)


def has_counted(plan: CapacityPlan) -> bool:
    """Says whether `grow_for` has found any voxel set."""
    return bool(plan._counted)


def plan_record(plan: CapacityPlan) -> dict[str, Any]:
    """Returns a plan as JSON can hold it, for a checkpoint."""
    return {
        "points": plan.points,
        "voxels": sorted(plan._voxels.items()),
        "headroom": plan.headroom,
        "counted": [sorted(rows.items()) for rows in plan._counted],
    }


def stored_plan(record: Mapping[str, Any]) -> CapacityPlan:
    """The reverse of `plan_record`, also after JSON."""
    plan = CapacityPlan(points=record["points"], headroom=record["headroom"])
    plan._voxels = dict(record["voxels"])
    plan._counted = [{tuple(stride): n for stride, n in rows} for rows in record["counted"]]
    return plan
