"""Chooses a writer by a file's suffix, and replaces the file only once the new one is whole."""

import functools
import os
from collections.abc import Callable
from pathlib import Path

from jaxsparse.cloud import PointCloud
from jaxsparse.errors import SparseError
from jaxsparse.formats import labels, las, pcd, ply, text
from jaxsparse.formats.atomic import whole_file
from jaxsparse.formats.from_cloud import fields_of

_WRITERS: dict[str, Callable[..., None]] = {
    ".csv": functools.partial(text.write, separator=","),
    ".label": labels.write,
    ".las": functools.partial(las.write, compress=False),
    ".laz": functools.partial(las.write, compress=True),
    ".pcd": pcd.write,
    ".ply": ply.write,
    ".txt": functools.partial(text.write, separator=" "),
    ".xyz": functools.partial(text.write, separator=" "),
}


def write(path: str | os.PathLike[str], cloud: PointCloud) -> None:
    """Writes every point in order, with its features and label, in the format of the suffix.

    Args:
      path: PLY, PCD, LAS, LAZ, text (.csv, .txt, .xyz), or .label for the labels alone. A file
        that is there is replaced, unless writing fails.
      cloud: unnamed features become `feature_0`, `feature_1` and so on.

    Raises:
      SparseError: the format cannot hold a value, or the file cannot be written.

    Examples:
      >>> js.data.write("scan.ply", js.data.PointCloud(np.eye(3), labels=[2, 2, 6]))
      >>> js.data.read("scan.ply").labels.tolist()
      [2, 2, 6]
    """
    path = Path(path)
    if not isinstance(cloud, PointCloud):
        raise SparseError(f"write takes a js.data.PointCloud, not a {type(cloud).__name__}")
    if path.suffix.lower() not in _WRITERS:
        raise SparseError(f"{path}: the name must end in one of {', '.join(_WRITERS)}")
    try:
        fields, writer = fields_of(cloud), _WRITERS[path.suffix.lower()]
        if path.suffix.lower() in (".las", ".laz"):
            writer = functools.partial(writer, crs=cloud.crs)
        with whole_file(path, replace=True) as file:
            writer(file, fields)
    except SparseError as error:
        raise SparseError(f"{path}: {error}") from None
    except OSError as error:
        raise SparseError(f"{path}: {error.strerror or error}") from None
