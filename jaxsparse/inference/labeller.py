"""Labelling clouds that are in memory."""

from collections.abc import Collection

import numpy as np
from jax.sharding import Mesh

from jaxsparse.data import PointCloud
from jaxsparse.errors import SparseError
from jaxsparse.inference.pipeline import Pipeline, Result, Run
from jaxsparse.runs.trained import Model
from jaxsparse.tasks.segmentation import Segmentation


class Labeller:
    """Gives each point of a cloud the label that a trained run predicts: `Labeller(run)(cloud)`.

    Keep one for many clouds, as it holds the compiled model.

    Args:
      run: the folder of a run of `Segmentation`, or what `train.load_run` returns for it.
      model: with a folder, see `train.load_run`.
      task: the run's, if that is a subclass of `Segmentation` with its own `sample` or `predict`.
      mesh: from `train.make_mesh`; each of this process's devices takes a tile. By default, all.
      tile_voxels: overrides the run's budget for a tile; fewer need less memory.
      unit: of clouds with no `crs`: "m", "cm", "mm", "ft" or "us-ft". By default, that of training.
      views: for test-time augmentation, the probabilities of so many rotated, mirrored and scaled
        views of each tile are averaged. It takes that many times as long.

    Attributes:
      schema: the run's.
      class_names: likewise.

    Examples:
      >>> labeller = inference.Labeller("RUN", model=nn.Linear)
      >>> labeller.probabilities(js.data.read("checked.bin")).shape
      (200, 19)
    """

    def __init__(
        self,
        run: Run,
        *,
        model: Model | None = None,
        task: Segmentation | None = None,
        mesh: Mesh | None = None,
        tile_voxels: int | None = None,
        unit: str | None = None,
        views: int = 1,
    ) -> None:
        self._pipeline = Pipeline(run, model, mesh, tile_voxels, unit, task=task, views=views)
        self.schema, self.class_names = self._pipeline.schema, self._pipeline.class_names

    def __call__(self, cloud: PointCloud, *, keep: Collection[int] = ()) -> np.ndarray:
        """Returns int [N]: each row's label as files have it, or -1 if its point is not finite.

        Withheld points, noise that the run has not learnt, and the labels in `keep` stay.
        """
        return self._pipeline.ids(self._result(cloud, False), keep)

    def probabilities(self, cloud: PointCloud) -> np.ndarray:
        """Returns float32 [N, classes], in the order of `class_names`.

        A row is NaN if it reaches no model: it is not finite, withheld, or such noise.
        """
        return self._result(cloud, True).chances

    def _result(self, cloud: PointCloud, every_class: bool) -> Result:
        if not isinstance(cloud, PointCloud):
            raise SparseError(f"a Labeller takes a js.data.PointCloud, not {type(cloud).__name__}")
        reader = self._pipeline.reader
        source = "the cloud", lambda: cloud, lambda cloud: reader.scene(reader.usable(cloud))
        (result,) = self._pipeline.results([source], False, every_class)
        if result.error is not None:
            raise SparseError(result.error)
        return result
