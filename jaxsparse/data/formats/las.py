"""LAS and LAZ surveys, read by laspy."""

from pathlib import Path

import numpy as np

from jaxsparse.data.cloud import PointCloud
from jaxsparse.data.formats.columns import AXES, assemble
from jaxsparse.data.formats.limits import check_bytes, check_points
from jaxsparse.data.formats.optional import needed
from jaxsparse.errors import SparseError


def read(path: Path) -> PointCloud:
    laspy, lazrs = needed("laspy"), needed("lazrs")
    try:
        with laspy.open(path, read_evlrs=False) as reader:
            header = reader.header
            check_points(header.point_count)
            if not header.are_points_compressed:
                size = header.point_count * header.point_format.size
                present = path.stat().st_size - header.offset_to_point_data
                check_bytes(f"{header.point_count:,} points", size, present)
            points = reader.read_points(-1)
    except (laspy.LaspyException, lazrs.LazrsError) as error:
        raise SparseError(f"the file is cut short or damaged ({error})") from None
    names = [*AXES, *list(points.point_format.dimension_names)[3:]]
    return assemble((name, np.asarray(points[name])) for name in names)
