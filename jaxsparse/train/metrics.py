"""Segmentation scores."""

from collections.abc import Sequence

import numpy as np


class Scores:
    """Point accuracy and intersection over union, pooled over all labelled points.

    Attributes:
      class_names: one for each class.
      confusion: int64 [true class, predicted class].
    """

    def __init__(self, class_names: Sequence[str]) -> None:
        self.class_names = tuple(class_names)
        self.confusion = np.zeros((len(class_names),) * 2, np.int64)

    def add(self, labels: np.ndarray, predictions: np.ndarray) -> None:
        """Counts points. Those labelled -1 are left out."""
        known = labels >= 0
        cells = np.ravel_multi_index((labels[known], predictions[known]), self.confusion.shape)
        self.confusion += np.bincount(cells, minlength=self.confusion.size).reshape(-1, len(self))

    def __len__(self) -> int:
        return len(self.class_names)

    @property
    def accuracy(self) -> float:
        return float(self.confusion.trace() / max(self.confusion.sum(), 1))

    @property
    def iou(self) -> np.ndarray:
        """TP / (TP + FP + FN) of each class. One without true points scores 0."""
        hits = self.confusion.diagonal()
        return hits / np.maximum(self.confusion.sum(axis=0) + self.confusion.sum(axis=1) - hits, 1)

    @property
    def miou(self) -> float:
        """The mean over all classes, present or not, as in the SemanticKITTI benchmark."""
        return float(self.iou.mean())

    def __str__(self) -> str:
        width = max(map(len, (*self.class_names, "class")))
        rows = zip(self.class_names, self.iou, self.confusion.sum(axis=1), strict=True)
        return "\n".join(
            [
                f"{'class':<{width}}     IoU      points",
                *(f"{name:<{width}}  {iou:6.1%}  {points:10,}" for name, iou, points in rows),
                f"mIoU {self.miou:.1%}, accuracy {self.accuracy:.1%}",
            ]
        )
