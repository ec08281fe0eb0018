"""Clouds that wait on disk, because they are too many for the memory and too slow to read again."""

import tempfile
import threading
import weakref
from typing import IO

import numpy as np

from jaxsparse.cloud import PointCloud
from jaxsparse.errors import SparseError


class Spill:
    """A temporary file, which ends with this object or with the process. Threads may share it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._file: IO[bytes] | None = None

    def put(self, cloud: PointCloud) -> int:
        """Stores a cloud that has features and labels, and returns the place for `get`."""
        with self._lock:
            try:
                file = self._opened()
                place = file.seek(0, 2)
                for array in (cloud.xyz, cloud.features, cloud.labels, cloud.feature_names or ()):
                    np.save(file, np.asarray(array))
            except OSError as error:
                raise SparseError(
                    f"cannot keep its tiles in {tempfile.gettempdir()}: {error.strerror or error}. "
                    "Set TMPDIR to a folder with more room."
                ) from None
        return place

    def get(self, place: int) -> PointCloud:
        with self._lock:
            file = self._opened()
            file.seek(place)
            xyz, features, labels, names = (np.load(file) for _ in range(4))
        return PointCloud(xyz, features, labels, feature_names=names.tolist())

    def _opened(self) -> IO[bytes]:
        if self._file is None:
            self._file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
            weakref.finalize(self, self._file.close)
        return self._file
