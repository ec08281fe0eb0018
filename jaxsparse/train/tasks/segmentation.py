"""A class for each point."""

from collections.abc import Iterable, Sequence
from typing import Any

import jax
import numpy as np

from jaxsparse.data import Dataset, quantize
from jaxsparse.errors import SparseError
from jaxsparse.tensor import Fault, TensorField
from jaxsparse.tensor.base import require_tensor
from jaxsparse.train.settings import Settings
from jaxsparse.train.tasks.base import Batches, Sample, Source
from jaxsparse.train.tasks.labelling import Labelling, with_inputs
from jaxsparse.train.tasks.metrics import Scores


class Segmentation(Labelling):
    """Trains a model from a `TensorField` to logits in the same rows, and scores every point.

    Args:
      class_names: the data set's.
      all_points: gives the model every point. By default it gets the first of each voxel, whose
        prediction the others take.
      smoothing: see `cross_entropy`.
    """

    _labelled = "point"

    def __init__(
        self, class_names: Sequence[str], *, all_points: bool = False, smoothing: float = 0.0
    ) -> None:
        super().__init__(class_names, smoothing=smoothing)
        self.all_points = all_points

    def sample(
        self, dataset: Dataset, index: int, settings: Settings, rng: np.random.Generator | None
    ) -> Sample:
        """Returns an augmented and thinned cloud, with the data set's inputs."""
        cloud = settings.vary(self._read(dataset, index), rng)
        kept = inverse = np.arange(len(cloud))
        if not self.all_points:
            _, kept, inverse, _ = quantize(cloud.xyz, settings.voxel_size)
        given = with_inputs(dataset, cloud.select(settings.thin(kept, rng)))
        return Sample((given,), truth=(cloud.labels, inverse) if rng is None else None)

    def predict(self, model: Any, batches: Batches) -> tuple[jax.Array, Fault]:
        """Returns logits [N, classes], and the fault."""
        advice = " End the model with js.devoxelize(voxels, points)."
        logits = require_tensor(model(batches[0].points), TensorField, "Segmentation", advice)
        return self._require_logits(logits.feats), logits.fault

    def score(self, results: Iterable[tuple[Sample, np.ndarray]]) -> Scores:
        """Counts every point that has a label, whether or not the model got it."""
        scores = Scores(self.class_names)
        for sample, logits in results:
            labels, inverse = sample.truth
            scores.add(labels, logits.argmax(axis=1)[inverse])
        return scores

    def description(self) -> dict[str, Any]:
        """Adds `class_names`, `smoothing` and `all_points`."""
        return super().description() | {"all_points": self.all_points}


def default_task(dataset: Source) -> Segmentation:
    if not isinstance(dataset, Dataset):
        raise SparseError(
            f"pass task=: a {type(dataset).__name__} is no js.data.Dataset to segment"
        )
    return Segmentation(dataset.class_names)
