"""The files of one survey lend each other the points along their seams."""

import collections
import dataclasses
import itertools
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from jaxsparse.cloud import PointCloud
from jaxsparse.data import terrain
from jaxsparse.data.datasets.fields import unfilled
from jaxsparse.data.scenes import Reader, Scene
from jaxsparse.data.schema import Schema, named_columns
from jaxsparse.data.voxels import distinct_rows
from jaxsparse.errors import SparseError
from jaxsparse.formats import las, read, units
from jaxsparse.formats.reading import errors_name_file

# With no declared system, a file is georeferenced if it lies so many units, and so many times its
# own width, from the origin. No scan in a frame of its own does.
_FAR, _FAR_WIDTHS = 10_000, 20
_SAME_GROUND = 0.5  # Files that share more of the smaller one's area are two surveys of one place.
_ALL_LENT = 0.9  # A loan is refused if others have lent more of its area.
_COVER_CELL = 4  # In the ground filter's steps. A file's area is the cells that it has points in.
_OTHER_SCALE = 2.5  # Intensities that differ more are from two scanners.
_LENT_A_VOXEL = 3  # Lent points are thinned to no fewer than so many, on average.
_KEPT_POINTS = 20_000_000  # Lenders stay in memory up to this, or else are read again.
_ROW = 2**31  # Cells.


class Footprint(NamedTuple):
    """Where a file lies, in its own x and y, and how long a metre is there. JSON can carry it."""

    low: Sequence[float]
    high: Sequence[float]
    metre: Sequence[float]
    crs: str | None


class _Lender(NamedTuple):
    """The points of a file that others need, and the area and brightness of all its points."""

    cloud: PointCloud
    cells: int
    brightness: float


class Adjoining:
    """Gives each file its `Scene`, with a margin from those beside it.

    One thread at a time may ask for the scene of a file that has any.

    Args:
      files: all that may lend or borrow.
      schema: only one with a `terrain` has margins, as others move each tile to its own grid.
      reader: for the schema.
      mapping: calls a function on each file, perhaps on several processes.
    """

    def __init__(
        self,
        files: Sequence[Path],
        schema: Schema,
        reader: Reader,
        mapping: Callable[[Callable[[Path], Any], Sequence[Path]], Iterable[Any]] = map,
    ) -> None:
        self._reader, self._prints = reader, {}
        if schema.terrain is not None and len(files) > 1:
            self._voxel, self._step = schema.terrain, terrain.step(schema.terrain)
            self._margin = schema.tile_margin * schema.terrain
            self._reach = max(terrain.reach(schema.terrain), self._margin)
            found = zip(files, mapping(lambda file: _footprint(file, reader), files), strict=True)
            self._prints = {file: Footprint(*record) for file, record in found if record}
        self._files = list(self._prints)
        self._boxes = np.array([own[:2] for own in self._prints.values()]).reshape(-1, 2, 2)
        self._lenders: collections.OrderedDict[Path, _Lender] = collections.OrderedDict()

    def beside(self, file: Path) -> list[Path]:
        """Returns the files that may lend to one, those of its own folder first."""
        if (own := self._prints.get(file)) is None:
            return []
        low, high = _widened(own, self._reach)
        near = ((self._boxes[:, 1] >= low) & (self._boxes[:, 0] <= high)).all(axis=1)
        others = [
            other
            for other in map(self._files.__getitem__, np.flatnonzero(near))
            if other != file and _one_system(own.crs, self._prints[other].crs)
        ]
        return sorted(others, key=lambda other: other.parent != file.parent)

    def scene(self, file: Path, cloud: PointCloud) -> Scene:
        """Returns the scene of a file that has been read. No ground is in it twice."""
        usable = self._reader.usable(cloud)
        if len(own := usable.cloud) == 0 or not (others := self.beside(file)):
            return self._reader.scene(usable)
        place, brightness, lent = self._prints[file], _brightness(own), []
        covered = own_cells = np.unique(self._cells(own, place))
        for lender in map(self._lender, others):
            loan = lender.cloud.select(_inside(lender.cloud, *_widened(place, self._reach)))
            cells, cell = np.unique(self._cells(loan, place), return_inverse=True)
            shared = np.isin(cells, own_cells).sum() / max(min(len(own_cells), lender.cells), 1)
            adds = np.isin(cells, covered).sum() < _ALL_LENT * len(cells)
            if adds and shared <= _SAME_GROUND and loan.feature_names == own.feature_names:
                around = [i * _ROW + j for i, j in itertools.product((-1, 0, 1), repeat=2)]
                taken = np.isin(cells[:, None] + around, covered).sum(axis=1) == len(around)
                lent.append(_rescaled(loan.select(~taken[cell]), brightness, lender.brightness))
                covered = np.union1d(covered, cells)
        return self._reader.scene(usable, lent)

    def _cells(self, cloud: PointCloud, place: Footprint) -> np.ndarray:
        size = _COVER_CELL * self._step * np.array(place.metre)
        x, y = ((cloud.xyz[:, :2] - place.low) / size).clip(-_ROW / 4, _ROW / 4).T
        return np.floor(x).astype(np.int64) * _ROW + np.floor(y).astype(np.int64)

    def _lender(self, file: Path) -> _Lender:
        lender = self._lenders.pop(file) if file in self._lenders else self._read(file)
        self._lenders[file] = lender
        while sum(len(kept.cloud) for kept in self._lenders.values()) > _KEPT_POINTS:
            self._lenders.popitem(last=False)
        return lender

    def _read(self, file: Path) -> _Lender:
        """A file that cannot be labelled lends nothing, and fails in its own turn."""
        nothing, place = _Lender(PointCloud(np.zeros((0, 3))), 0, 0), self._prints[file]
        try:
            cloud = self._reader.usable(self._reader.read(file, labels=False)).cloud
        except (SparseError, MemoryError):
            return nothing
        if unfilled(file, cloud, self._reader.fields):
            return nothing
        seen, needed = np.zeros((2, len(cloud)), bool)
        for other in map(self._prints.__getitem__, self.beside(file)):
            seen |= _inside(cloud, *_widened(other, self._margin))
            needed |= _inside(cloud, *_widened(other, self._reach))
        zones = (seen, self._voxel), (needed & ~seen, self._step)  # The model's, and the filter's.
        rows = [_thinned(cloud, np.flatnonzero(zone), size, place) for zone, size in zones]
        cells = len(np.unique(self._cells(cloud, place)))
        return _Lender(cloud.select(np.concatenate(rows)), cells, _brightness(cloud))


def _footprint(file: Path, reader: Reader) -> Footprint | None:
    """Returns None for a file that neither lends nor borrows. A bad one fails in its own turn."""
    try:
        if file.suffix.lower() in (".las", ".laz"):
            with errors_name_file(file):
                (low, high), crs = las.extent(file), las.declared_crs(file)
        elif len(cloud := read(file, labels=False, fields=(), columns=reader.columns).finite()):
            low, high, crs = cloud.xyz[:, :2].min(axis=0), cloud.xyz[:, :2].max(axis=0), cloud.crs
        else:
            return None
        crs = crs if reader.declared_unit(crs) else None
        distance = np.maximum(low, -high).max()
        if crs is None and not distance >= max(_FAR, _FAR_WIDTHS * (high - low).max()):
            return None
        centre, step = (low + high) / 2, 1e-4
        corners = reader.to_metres(crs, centre)(np.eye(3, 3, -1) * step + [*centre, 0])
    except SparseError:
        return None
    with np.errstate(all="ignore"):
        metre = step / np.linalg.norm(corners[1:] - corners[0], axis=1)
    known = np.isfinite([low, high, metre]).all()
    return Footprint(low.tolist(), high.tolist(), metre.tolist(), crs) if known else None


def _one_system(a: str | None, b: str | None) -> bool:
    return (a is None and b is None) or units.same_system(a, b)


def _widened(place: Footprint, metres: float) -> tuple[np.ndarray, np.ndarray]:
    margin = metres * np.array(place.metre)
    return place.low - margin, place.high + margin


def _inside(cloud: PointCloud, low: np.ndarray, high: np.ndarray) -> np.ndarray:
    x, y, _ = cloud.xyz.T
    return (x >= low[0]) & (x <= high[0]) & (y >= low[1]) & (y <= high[1])


def _thinned(cloud: PointCloud, rows: np.ndarray, voxel: float, place: Footprint) -> np.ndarray:
    """Takes every n-th of the rows, if they are far denser than the voxels."""
    up = max(place.metre[0], 1)  # Beside degrees, z is in metres.
    cells = (cloud.xyz[rows] - [*place.low, 0]) / (voxel * np.array([*place.metre, up]))
    voxels = len(distinct_rows(cells.clip(-(2**20), 2**20).astype(np.int32))[0])
    return rows[:: max(len(rows) // max(_LENT_A_VOXEL * voxels, 1), 1)]


def _brightness(cloud: PointCloud) -> float:
    values = named_columns(cloud).get("intensity", np.zeros(0))
    sample = abs(values[:: 1 + len(values) // 100_000])
    return float(np.quantile(sample, 0.9)) if len(values) else 0


def _rescaled(cloud: PointCloud, wanted: float, own: float) -> PointCloud:
    """Brings the intensity from another scanner to the borrower's scale."""
    if 0 in (wanted, own) or 1 / _OTHER_SCALE < wanted / own < _OTHER_SCALE:
        return cloud
    factors = [wanted / own if name == "intensity" else 1 for name in cloud.feature_names or ()]
    return dataclasses.replace(cloud, features=np.asarray(cloud.features) * factors)
