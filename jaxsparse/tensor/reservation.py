"""The rows that a tensor reserves for the voxel sets that are made from it."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Self

import jax

Stride = tuple[int, ...]


@dataclasses.dataclass(frozen=True)
class Reservation:
    """Capacities as static data.

    Counts made for one set of sites say nothing of a set that has grown from it. So each operation
    that makes new sites begins a generation, which has capacities of its own.

    Attributes:
      generations: sorted (stride, rows) pairs, for this generation and then for later ones.
    """

    generations: tuple[tuple[tuple[Stride, int], ...], ...] = ()

    @property
    def capacities(self) -> dict[Stride, int]:
        """This generation's."""
        return dict(self.generations[0]) if self.generations else {}

    def updated(self, generations: Sequence[Mapping[Stride, int]]) -> Self:
        """Returns a copy with these capacities, and with its own for the other strides."""
        merged = [dict(pairs) for pairs in self.generations]
        merged += [{} for _ in generations[len(merged) :]]
        for own, given in zip(merged, generations, strict=False):
            own.update(given)
        while merged and not merged[-1]:  # Equal plans must be equal static data.
            merged.pop()
        return dataclasses.replace(
            self, generations=tuple(tuple(sorted(own.items())) for own in merged)
        )

    def next_generation(self) -> Self:
        return dataclasses.replace(self, generations=self.generations[1:])

    def rows_for(self, stride: Stride, bound: int) -> int:
        """Returns the rows of a new voxel set that can have no more than `bound` voxels."""
        return self.capacities.get(stride, bound)

    def report(self, stride: Stride, count: jax.Array) -> None:
        """Takes note of the voxels that such a set turned out to have. Only a census does."""
