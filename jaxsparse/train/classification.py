"""A class for each cloud."""

from collections.abc import Iterable
from typing import Any

import jax
import numpy as np

from jaxsparse.data import Dataset
from jaxsparse.errors import SparseError
from jaxsparse.tensor import Fault, Tensor
from jaxsparse.train.labelling import Labelling, place_inputs
from jaxsparse.train.metrics import Scores
from jaxsparse.train.settings import Settings
from jaxsparse.train.task import Batches, Sample


class Classification(Labelling):
    """Trains a model from a `TensorField` to logits [batch_size, classes].

    An array cannot tell of a fault, such as the overflow that makes `Trainer` reserve more rows.
    So the model may return a tensor with one row for each sample instead, or have a method
    `per_sample` that does, as `FCNN` has.

    Args:
      class_names: the data set's.
      smoothing: see `cross_entropy`.
    """

    labelled = "cloud"

    def sample(
        self, dataset: Dataset, index: int, settings: Settings, rng: np.random.Generator | None
    ) -> Sample:
        cloud = settings.vary(self._read(dataset, index), rng)
        if len(cloud) == 0:
            raise SparseError("it has no points")
        cloud = cloud.select(settings.thin(np.arange(len(cloud)), rng))
        return Sample((place_inputs(dataset, cloud, settings.voxel_size),), cloud.labels)

    def predict(self, model: Any, batches: Batches) -> tuple[jax.Array, Fault]:
        points = batches[0].points
        result = getattr(model, "per_sample", model)(points)
        logits, fault = (
            (result.feats, result.fault) if isinstance(result, Tensor) else (result, points.fault)
        )
        if logits.shape[:-1] != (points.batch_size,):
            raise SparseError(
                f"a classifier must give [{points.batch_size}, classes], one row for each sample; "
                f"got shape {logits.shape}"
            )
        return self._require_logits(logits), fault

    def score(self, results: Iterable[tuple[Sample, np.ndarray]]) -> Scores:
        scores = Scores(self.class_names, "clouds")
        for sample, logits in results:
            scores.add(sample.truth[None], logits.argmax(axis=1))
        return scores
