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
from jaxsparse.train.tasks.base import Batches, Sample, Source, View
from jaxsparse.train.tasks.labelling import Labelling, place_inputs
from jaxsparse.train.tasks.metrics import Scores


class Segmentation(Labelling):
    """Trains a model from a `TensorField` to logits in the same rows, and scores every point.

    Args:
      class_names: the data set's.
      all_points: gives the model every point. By default it gets the first of each voxel, whose
        prediction the others take.
      smoothing: see `cross_entropy`.
    """

    labelled = "point"

    def __init__(
        self, class_names: Sequence[str], *, all_points: bool = False, smoothing: float = 0.0
    ) -> None:
        super().__init__(class_names, smoothing=smoothing)
        self.all_points = all_points

    def sample(
        self, dataset: Dataset, index: int, settings: Settings, rng: np.random.Generator | None
    ) -> Sample:
        cloud = settings.vary(self._read(dataset, index), rng)
        kept = inverse = np.arange(len(cloud))
        if not self.all_points:
            _, kept, inverse, _ = quantize(cloud.xyz, settings.voxel_size)
        placed = place_inputs(dataset, cloud.select(settings.thin(kept, rng)), settings.voxel_size)
        return Sample((placed,), (cloud.labels, inverse) if rng is None else None)

    def predict(self, model: Any, batches: Batches) -> tuple[jax.Array, Fault]:
        logits = require_tensor(model(batches[0].points), TensorField, "Segmentation, of a model,")
        return self._require_logits(logits.feats), logits.fault

    def score(self, results: Iterable[tuple[Sample, np.ndarray]]) -> Scores:
        scores = Scores(self.class_names)
        for (_, (labels, inverse)), logits in results:
            scores.add(labels, logits.argmax(axis=1)[inverse])
        return scores

    def view(self, sample: Sample, arrays: np.ndarray) -> View | None:
        cloud = sample.clouds[0].cloud
        assert cloud.labels is not None
        predicted = arrays[: len(cloud)].argmax(axis=1)
        return View(cloud.xyz, cloud.labels, predicted) if len(cloud) else None

    def description(self) -> dict[str, Any]:
        return super().description() | {"all_points": self.all_points}


def default_task(dataset: Source) -> Segmentation:
    if not isinstance(dataset, Dataset):
        raise SparseError(
            f"pass task=: a {type(dataset).__name__} is no js.data.Dataset to segment"
        )
    return Segmentation(dataset.class_names)
