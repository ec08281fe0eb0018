"""What the benchmarks return, and the check that comes before any timing."""

import dataclasses
from typing import Any

import jax
import numpy as np


@dataclasses.dataclass(frozen=True)
class Figure:
    """A measured value, with its target if it has one."""

    name: str
    value: float
    at_least: float | None = None
    at_most: float | None = None
    detail: str = ""

    @property
    def met(self) -> bool:
        return (self.at_least is None or self.value >= self.at_least) and (
            self.at_most is None or self.value <= self.at_most
        )


@dataclasses.dataclass(frozen=True)
class Comparison:
    """One workload on every contender."""

    name: str
    seconds: dict[str, float]
    ceiling_gflops: float
    speedup: Figure
    share: Figure


def require_agreement(name: str, got: Any, expected: Any, tolerance: float) -> None:
    """Ends the run unless each array is within a relative distance of its twin."""
    for a, b in zip(jax.tree.leaves(got), jax.tree.leaves(expected), strict=True):
        a, b = np.asarray(a).astype(float), np.asarray(b).astype(float)
        distance = np.linalg.norm(a - b) / np.linalg.norm(b)
        if not distance <= tolerance:
            raise SystemExit(f"{name}: results of shape {b.shape} differ by {distance:.1e}")
