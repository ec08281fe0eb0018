"""Labelling clouds that are in memory."""

import numpy as np
from flax import nnx
from jax.sharding import Mesh

from jaxsparse.data import PointCloud
from jaxsparse.errors import SparseError
from jaxsparse.inference.pipeline import Pipeline, Run


class Labeller:
    """Gives each point of a cloud the label that a trained run predicts: `Labeller(run)(cloud)`.

    Keep one for many clouds, as it holds the compiled model.

    Args:
      run: the folder of a run of `Segmentation`, or what `train.load_run` returns for it.
      model: with a folder, see `train.load_run`.
      mesh: from `train.make_mesh`; each of this process's devices takes a tile. By default, all.
      tile_voxels: overrides the run's budget for a tile; fewer need less memory.

    Attributes:
      schema: the run's.
      class_names: likewise.
    """

    def __init__(
        self,
        run: Run,
        *,
        model: nnx.Module | None = None,
        mesh: Mesh | None = None,
        tile_voxels: int | None = None,
    ) -> None:
        self._pipeline = Pipeline(run, model, mesh, tile_voxels)
        self.schema, self.class_names = self._pipeline.schema, self._pipeline.class_names

    def __call__(self, cloud: PointCloud) -> np.ndarray:
        """Returns int [N]: each row's label as files have it, or -1 if its point is not finite."""
        if not isinstance(cloud, PointCloud):
            raise SparseError(f"a Labeller takes a js.data.PointCloud, not {type(cloud).__name__}")
        (result,) = self._pipeline.results([("the cloud", lambda: cloud)], progress=False)
        if result.error is not None:
            raise SparseError(result.error)
        return self._pipeline.ids(result.classes)
