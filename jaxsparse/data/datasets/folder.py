"""A folder of labelled clouds as a data set."""

import dataclasses
import os
import threading
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from jaxsparse.data.cloud import PointCloud
from jaxsparse.data.dataset import Dataset
from jaxsparse.data.datasets.fields import read_fields
from jaxsparse.data.datasets.listing import cloud_files, existing_folder, split_files
from jaxsparse.data.datasets.spill import Spill
from jaxsparse.data.datasets.survey import find_schema, require_fit, strays, survey
from jaxsparse.data.schema import Schema, feature_channels, named_columns, written_labels
from jaxsparse.data.tiles import Tile, cut
from jaxsparse.data.voxels import in_cells
from jaxsparse.errors import SparseError

_KEPT_POINTS = 20_000_000  # Up to so many stay in memory.


class _Part(NamedTuple):
    """The training or the validation files of a folder.

    For `training`, tiles of a few stray points are left out. Otherwise margins have the label -1,
    so that each point counts once.
    """

    tiles: dict[Path, list[int]]  # The points in each tile of each file.
    schema: Schema
    voxel_size: float
    training: bool


class LabelledClouds(Dataset):
    """The tiles of files that have a label for each point. Make them with `split`.

    A small file is one tile. A large one is cut when it is first needed, and its tiles then wait
    in a temporary file. Points that are not finite are dropped, each tile is moved as the schema
    says, and labels that are no class become -1.

    Attributes:
      files: those that the tiles are from.
    """

    schema: Schema

    def __init__(self, part: _Part, /) -> None:
        tiles, schema, voxel_size, training = part
        self._fields = feature_channels(schema)
        self.files, self.schema = list(tiles), schema
        self.class_names = tuple(map(str, written_labels(schema)))
        self.in_features = len(schema.channels)
        self._sizes, self._voxel_size, self._training = dict(tiles), voxel_size, training
        self._items = [
            (file, number)
            for file, sizes in tiles.items()
            for number, stray in enumerate(strays(sizes))
            if not (stray and training)
        ]
        self._keeps = sum(s[0] for s in tiles.values() if len(s) == 1) <= _KEPT_POINTS
        self._kept: dict[Path, PointCloud] = {}
        self._places: dict[Path, list[int]] = {}
        self._spill, self._cutting = Spill(), threading.Lock()

    @classmethod
    def split(
        cls,
        root: str | os.PathLike[str],
        voxel_size: float,
        *,
        val: str | None = None,
        ignore: Collection[int] = (),
        tile_voxels: int = Schema.tile_voxels,
        tile_margin: int = Schema.tile_margin,
        schema: Schema | None = None,
    ) -> tuple[Self, Self]:
        """Reads every cloud under a folder once, and returns a training and a validation set.

        The classes are the labels of the training files. The inputs are the height, and those of
        colour, `nir`, `intensity` and the return counts that all files have and that vary. It warns
        of what it leaves out: empty files, fields that only some have, and labels that only
        validation files have.

        Args:
          root: is searched at any depth.
          voxel_size: that of the run.
          val: a pattern such as "tile_7*" for the validation files or folders. By default they
            are those in a folder `val`, or else in `test`, or else the last fifth by name. Those
            two folders never train, and where there is a folder `train`, only it does.
          ignore: labels that are no class, beside the negative ones.
          tile_voxels: see `Schema`.
          tile_margin: see `Schema`.
          schema: that of an earlier run, to keep its classes, inputs and tiles on other files.
        """
        if schema is not None:
            tile_voxels, tile_margin = schema.tile_voxels, schema.tile_margin
        root = existing_folder(root)
        in_cells(np.zeros((0, 3)), voxel_size)
        used = [file for part in split_files(root, cloud_files(root), val) for file in part]
        found = survey(used, voxel_size, tile_voxels, tile_margin)
        parts = split_files(root, sorted(found), val)  # Again, without the empty files.
        training, validation = ({file: found[file] for file in part} for part in parts)
        if schema is None:
            schema = find_schema(training, validation, ignore)
            schema = dataclasses.replace(schema, tile_voxels=tile_voxels, tile_margin=tile_margin)
        else:
            require_fit(training | validation, schema)
        first, second = ({f: s.tiles for f, s in part.items()} for part in (training, validation))
        return (
            cls(_Part(first, schema, voxel_size, training=True)),
            cls(_Part(second, schema, voxel_size, training=False)),
        )

    def __len__(self) -> int:
        return len(self._items)

    def __getitem__(self, index: int) -> PointCloud:
        file, number = self._items[index]
        if len(self._sizes[file]) > 1:
            cloud = self._spill.get(self._spilled(file)[number])
            return dataclasses.replace(cloud, feature_names=self._fields)
        if (kept := self._kept.get(file)) is None:
            whole, (tile,) = self._read(file)
            kept = self._item(whole, tile)
            if self._keeps:
                self._kept[file] = kept
        return kept.select(np.arange(len(kept)))  # A copy, which the caller may change.

    def describe(self, index: int) -> str:
        file, number = self._items[index]
        tiles = len(self._sizes[file])
        return str(file) if tiles == 1 else f"{file} (tile {number + 1} of {tiles})"

    def _spilled(self, file: Path) -> list[int]:
        if file not in self._places:
            with self._cutting:  # So that one large file at a time is in memory.
                if file not in self._places:
                    whole, tiles = self._read(file)
                    self._places[file] = [self._spill.put(self._item(whole, t)) for t in tiles]
        return self._places[file]

    def _read(self, file: Path) -> tuple[PointCloud, list[Tile]]:
        schema, cloud = self.schema, read_fields(file, self._fields, labels=True)
        tiles = cut(cloud.xyz, self._voxel_size, schema.tile_voxels, schema.tile_margin)
        same = [len(tile.rows) for tile in tiles] == list(self._sizes[file])
        if not same or not set(schema.channels) <= set(named_columns(cloud)):
            raise SparseError(f"{file} has changed since the run began")
        return cloud, tiles

    def _item(self, whole: PointCloud, tile: Tile) -> PointCloud:
        cloud = self.schema.moved(whole.select(tile.rows))
        assert cloud.labels is not None
        labels = np.where(tile.core | self._training, self.schema.classes(cloud.labels), -1)
        columns = [named_columns(cloud)[name] for name in self._fields]
        features = np.column_stack(columns) if columns else np.empty((len(cloud), 0), np.float32)
        return PointCloud(cloud.xyz, features, labels, feature_names=self._fields)
