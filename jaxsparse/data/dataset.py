"""What the training loop needs from a collection of labelled scans."""

import abc

import numpy as np

from jaxsparse.data.cloud import PointCloud


class Dataset(abc.ABC):
    """Scans whose labels are indices into `class_names`, or -1. Loader threads share one instance.

    Attributes:
      class_names: one for each of the model's outputs.
      in_features: the channels that `inputs` returns.
    """

    class_names: tuple[str, ...]
    in_features: int

    @abc.abstractmethod
    def __len__(self) -> int: ...

    @abc.abstractmethod
    def __getitem__(self, index: int) -> PointCloud: ...

    def describe(self, index: int) -> str:
        """Names a scan in error messages."""
        return f"scan {index}"

    def inputs(self, cloud: PointCloud) -> np.ndarray:
        """Returns the model's input for a scan, after augmentation: xyz, then its features."""
        columns = [cloud.xyz] if cloud.features is None else [cloud.xyz, cloud.features]
        return np.concatenate(columns, axis=1, dtype=np.float32)
