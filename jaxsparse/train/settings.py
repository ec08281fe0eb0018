"""What a run does with its data."""

import dataclasses
import math

from jaxsparse.data import Augmentation
from jaxsparse.errors import SparseError
from jaxsparse.tensor.arguments import static_int


@dataclasses.dataclass(frozen=True, kw_only=True)
class Settings:
    """The settings of `fit`.

    Attributes:
      steps: optimizer updates in all.
      batch_size: scans in a step, on all devices together.
      voxel_size: the finest cell, in the scans' units. A scan keeps one point in each voxel.
      max_points: the most points that a training scan then keeps, at random. None keeps all.
      augmentation: applied to training scans, if given.
      eval_every: steps between evaluations. The last step is always evaluated.
      seed: of the order of the scans and of their augmentation.
    """

    steps: int
    batch_size: int
    voxel_size: float
    max_points: int | None = None
    augmentation: Augmentation | None = None
    eval_every: int | None = None
    seed: int = 0

    def __post_init__(self) -> None:
        static_int(self.seed, "seed")
        for name in ("steps", "batch_size", "max_points", "eval_every"):
            if getattr(self, name) is not None:
                static_int(getattr(self, name), name, 1)
        if not 0 < self.voxel_size < math.inf:
            raise SparseError(f"voxel_size must be a positive number, not {self.voxel_size}")
