"""LAS and LAZ surveys, through laspy. It reads once the header's counts are known to fit."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from jaxsparse.errors import SparseError
from jaxsparse.formats import las_checks, las_crs, laz
from jaxsparse.formats.blocks import read_records, spans
from jaxsparse.formats.columns import AXES, COLOURS, Block, standard_name
from jaxsparse.formats.from_cloud import LABEL, Fields, require_labels_within
from jaxsparse.formats.limits import check_points
from jaxsparse.optional import needed

_WEEK = 604_800  # Seconds. Times outside it are adjusted standard GPS time.


def read(path: Path) -> Iterator[Block]:
    laspy = needed("laspy")
    with path.open("rb") as file:
        header = open_reader(file).header
        _, _, _, *others = header.point_format.dimension_names  # Unscaled X, Y and Z.
        for block in point_blocks(header, file):
            for span in spans(len(block), block.itemsize):
                with _damage():
                    points = laspy.ScaleAwarePointRecord(
                        block[span], header.point_format, header.scales, header.offsets
                    )
                    columns = [(name, np.asarray(points[name])) for name in (*AXES, *others)]
                yield columns


def declared_crs(path: Path) -> str | None:
    """Returns the coordinate system as WKT, or None if the file declares none.

    A record that makes no sense gives text that `units` refuses, so the points can still be read.
    """
    with path.open("rb") as file:
        return las_crs.read(file, open_reader(file).header.global_encoding.wkt)


def extent(path: Path) -> tuple[np.ndarray, np.ndarray]:
    """Returns the least and the greatest x and y, as the header states them."""
    with path.open("rb") as file:
        header = open_reader(file).header
    return header.mins[:2], header.maxs[:2]


def open_reader(file: BinaryIO) -> Any:
    """Returns laspy's reader, which has read the header alone."""
    laspy = needed("laspy")
    las_checks.check_start(file)
    with _damage():
        reader = laspy.open(file, closefd=False, read_evlrs=False)
    check_points(reader.header.point_count)
    if reader.header.point_count:
        las_checks.check_lattice(reader.header)
    return reader


def point_blocks(header: Any, file: BinaryIO) -> Iterator[np.ndarray]:
    """Checks the count, and returns the points as they are stored, but decompressed, in blocks."""
    with _damage():
        if header.are_points_compressed:
            return _guarded(laz.decompress(header, file))
        las_checks.check_count(header, file)
        return _guarded(_uncompressed(header, file))


def _uncompressed(header: Any, file: BinaryIO) -> Iterator[np.ndarray]:
    file.seek(header.offset_to_point_data)
    done, has_returns = 0, False
    for block in read_records(file, header.point_format.dtype(), header.point_count):
        has_returns = has_returns or bool(block["bit_fields"][:1].any())
        las_checks.check_zeros(header, block, done, has_returns)
        done += len(block)
        yield block


def _guarded(blocks: Iterator[np.ndarray]) -> Iterator[np.ndarray]:
    with _damage():
        yield from blocks


def write(file: BinaryIO, fields: Fields, compress: bool, crs: str | None = None) -> None:
    """Writes LAS 1.4. A feature that no standard dimension holds exactly goes into extra bytes."""
    laspy, xyz = (
        needed("laspy"),
        np.column_stack([fields[axis] for axis in AXES]).astype(np.float64),
    )
    if not np.isfinite(xyz).all():
        raise SparseError("LAS cannot hold points that are not finite. Drop them with .finite()")
    point_format = 8 if "nir" in fields else 7 if set(COLOURS) & set(fields) else 6
    header = laspy.LasHeader(version="1.4", point_format=point_format)
    header.global_encoding.wkt = True  # These point formats require it.
    if np.any(np.abs(fields.get("gps_time", 0) - _WEEK / 2) > _WEEK / 2):
        header.global_encoding.gps_time_type = laspy.header.GpsTimeType.STANDARD
    if crs:
        header.vlrs.append(las_crs.record(crs))
    header.offsets, header.scales = _lattice(xyz)
    standard = {d.name.lower(): d for d in header.point_format.dimensions}
    # laspy or `read` would take a field of one of these names for another.
    reserved = {*standard, *laspy.point.dims.OLD_LASPY_NAMES, *header.point_format.dtype().names}
    values = {}
    for name, column in fields.items():
        if name == LABEL:
            require_labels_within(column, 255, "LAS")
            values["classification"] = column.astype(np.uint8)
        elif (
            name in standard
            and name not in (*AXES, "classification")
            and _fits(column, standard[name])
        ):
            values[name] = column.astype(standard[name].dtype or np.uint8)
        elif name not in AXES:
            taken = name.lower() in reserved or standard_name(name) == "labels"
            own = f"{name}_value" if taken else name
            if own != name and own in fields:
                raise SparseError(f"two fields would be stored as {own!r}")
            header.add_extra_dim(laspy.ExtraBytesParams(own, column.dtype))
            values[own] = column
    points = laspy.LasData(header, laspy.ScaleAwarePointRecord.zeros(len(xyz), header=header))
    points.x, points.y, points.z = xyz.T
    # The standard counts returns from 1, and a pulse has at least as many as a point's number.
    values.setdefault("return_number", np.ones(len(xyz), np.uint8))
    values.setdefault("number_of_returns", np.maximum(values["return_number"], 1))
    for name, column in values.items():
        points[name] = column
    if compress:
        needed("lazrs")
    backend = laspy.LazBackend.LazrsParallel if laz.has_threads() else laspy.LazBackend.Lazrs
    points.write(file, do_compress=compress, laz_backend=backend if compress else None)


def _lattice(xyz: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns offsets, and the coarsest power of ten that keeps each axis, or the finest to fit."""
    offsets = np.floor(xyz.min(axis=0)) if len(xyz) else np.zeros(3)
    scales = []
    for axis in (xyz - offsets).T:
        usable = [s for s in 10.0 ** -np.arange(2, 8) if axis.max(initial=0) / s < 2**31 - 1]
        if not usable:
            raise SparseError(f"LAS cannot hold a cloud {axis.max():.3g} units wide to a hundredth")
        exact = (s for s in usable if (abs(axis - np.round(axis / s) * s) < 1e-8).all())
        scales.append(next(exact, usable[-1]))
    return offsets, np.array(scales)


def _fits(column: np.ndarray, dimension: Any) -> bool:
    if dimension.dtype == np.float64:
        return True
    return bool(
        ((column == np.floor(column)) & (column >= dimension.min) & (column <= dimension.max)).all()
    )


@contextlib.contextmanager
def _damage() -> Iterator[None]:
    try:
        yield
    except (SparseError, MemoryError):
        raise
    except BaseException as error:
        # A Rust panic is no Exception, and its class cannot be imported.
        if type(error).__name__ in ("PanicException", "LazrsError"):
            raise SparseError(f"{laz.DAMAGED} ({error})") from None
        if not isinstance(error, Exception):
            raise
        # laspy reports damage with many built-in types.
        raise SparseError(f"the file is cut short or damaged ({error!r})") from None
