"""A trained run's classes for clouds of any size."""

import contextlib
import dataclasses
import itertools
import os
import warnings
from collections.abc import Callable, Generator, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax.sharding import Mesh

from jaxsparse import train
from jaxsparse.data import Batch, CapacityPlan, PointCloud, Schema, quantize
from jaxsparse.data.batching import Placed, assemble, fullest_shard, place, reserve
from jaxsparse.data.datasets import fields
from jaxsparse.data.schema import channel_columns, ground, written_labels
from jaxsparse.data.tiles import Tile, cut
from jaxsparse.errors import SparseError
from jaxsparse.kernels.kernel_map import MAX_COORD
from jaxsparse.messages import progress_bar
from jaxsparse.tensor import Fault
from jaxsparse.train.prefetch import prefetch
from jaxsparse.train.tasks.base import Batches

Run = str | os.PathLike[str] | train.TrainedRun
Reader = tuple[str, Callable[[], PointCloud]]  # A cloud's name, and what returns it.
_PLANNING_TILES = 24
_BAR = "{l_bar}{bar}| {n:.2f}/{total} files [{elapsed}<{remaining}]"


@dataclasses.dataclass
class Result:
    """What became of one cloud.

    Attributes:
      classes: int32 for each row; -1 where it is not finite.
      labels: the cloud's own.
      error: why it has no classes, starting with its name.
    """

    classes: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros(0, np.int32))
    labels: np.ndarray | None = None
    error: str | None = None


class _Piece(NamedTuple):
    """A tile on its way to a device: `rows` of the cloud take the classes of `picks`."""

    name: str
    result: Result
    share: float  # Of the cloud's work.
    last: bool
    placed: Placed | None = None  # None for a cloud that is empty or has failed.
    rows: np.ndarray | None = None
    picks: np.ndarray | None = None


class _Choosing(train.Segmentation):
    """Predicts classes, and -1 for logits that are not finite, so that one tile fails alone."""

    def predict(self, model: Any, batches: Batches) -> tuple[jax.Array, Fault]:
        logits, fault = super().predict(model, batches)
        return jnp.where(jnp.isfinite(logits).all(axis=1), logits.argmax(axis=1), -1), fault


class Pipeline:
    """Cuts clouds into tiles, and runs those through a run's model. See `Labeller`."""

    def __init__(
        self, run: Run, model: nnx.Module | None, mesh: Mesh | None, tile_voxels: int | None
    ) -> None:
        devices = (train.make_mesh() if mesh is None else mesh).local_devices
        mesh = Mesh(np.array(devices), (train.AXIS,))
        if isinstance(run, str | os.PathLike):
            name, run = f"the run {run}", train.load_run(run, model=model)
        elif model is not None:
            raise SparseError("model= is for a run's folder. Pass it to load_run instead.")
        else:
            name = "the run"
        self.schema = _schema(run, name)
        if run.step < run.settings.steps:
            steps = f"step {run.step:,} of {run.settings.steps:,}"
            warnings.warn(f"{name} has not ended: its weights are from {steps}", stacklevel=2)
        if tile_voxels is not None:
            self.schema = dataclasses.replace(self.schema, tile_voxels=tile_voxels)
        self.class_names: tuple[str, ...] = tuple(run.task["class_names"])
        self._all_points, self._voxel_size = run.task["all_points"], run.settings.voxel_size
        self._trainer = train.Trainer(run.model, None, mesh, _Choosing(self.class_names))
        self._plan = CapacityPlan()

    def ids(self, classes: np.ndarray) -> np.ndarray:
        """Returns the label that a file gets for each class, and -1 for -1."""
        ids = np.array([*written_labels(self.schema), -1])
        return ids.astype(np.int32 if ids.max() < 2**31 else np.int64)[classes]

    def results(self, clouds: Sequence[Reader], progress: bool) -> Generator[Result, None, None]:
        """Yields a result for each cloud in turn. Tiles are read and cut ahead, on a thread."""
        pieces = itertools.chain.from_iterable(itertools.starmap(self._pieces, clouds))
        steps = prefetch(lambda _: self._next_step(pieces), itertools.count(), workers=1, ahead=1)
        bar = progress_bar(len(clouds), "label", shown=progress, bar_format=_BAR)
        with contextlib.closing(steps), bar:
            for group, batch in itertools.takewhile(lambda step: step[0], steps):
                shards = iter(() if batch is None else self._trainer.predict(batch))
                for piece in group:
                    if piece.placed is not None:
                        classes = piece.result.classes[piece.rows] = next(shards)[piece.picks]
                        if classes.min() < 0:
                            piece.result.error = f"{piece.name}: a prediction is not finite"
                    bar.update(min(piece.share, len(clouds) - bar.n))
                    if piece.last:
                        yield piece.result

    def _next_step(self, pieces: Iterator[_Piece]) -> tuple[list[_Piece], Batch | None]:
        devices = self._trainer.mesh.size
        group = list(itertools.islice(pieces, devices))
        placed = [piece.placed for piece in group if piece.placed is not None]
        return group, assemble(placed, devices, devices, self._plan) if placed else None

    def _pieces(self, name: str, read: Callable[[], PointCloud]) -> Iterator[_Piece]:
        result, left = Result(), 1.0
        try:
            cloud = read()
            result.classes, result.labels = np.full(len(cloud), -1, np.int32), cloud.labels
            tiles = self._tiles(name, cloud)
            for number, tile in enumerate(tiles, 1):
                placed, picks = self._place(cloud, tile)
                left -= 1 / len(tiles)
                own = tile.rows[tile.core], picks[tile.core]
                yield _Piece(name, result, 1 / len(tiles), number == len(tiles), placed, *own)
            if tiles:
                return
        except SparseError as error:
            result.error = str(error) if name in str(error) else f"{name}: {error}"
        yield _Piece(name, result, left, True)

    def _tiles(self, name: str, cloud: PointCloud) -> list[Tile]:
        """Checks a cloud, cuts it, and makes room for its tiles."""
        schema, finite = self.schema, np.isfinite(cloud.xyz).all(axis=1)
        if not finite.any():
            return []
        ranges = {}
        for channel, column in zip(schema.channels, channel_columns(schema, cloud), strict=True):
            values = column[finite]
            fields.require_finite(channel, values)
            ranges[channel] = fields.usual_range(values)
        fields.warn_if_unlike(name, ranges, schema.ranges, "in training")
        tiles = cut(cloud.xyz, self._voxel_size, schema.tile_voxels, schema.tile_margin)
        if len(tiles) > 1:  # Each growth of the plan would cost a compilation.
            fullest = max(tiles, key=lambda tile: len(tile.rows))
            some = [fullest, *tiles[:: 1 + len(tiles) // _PLANNING_TILES]]
            counts = [fullest_shard([self._place(cloud, tile)[0]], 1) for tile in some]
            reserve(np.max(counts, axis=0).tolist(), self._plan)
        return tiles

    def _place(self, cloud: PointCloud, tile: Tile) -> tuple[Placed, np.ndarray]:
        """Prepares a tile as `Segmentation` does. Each of its points takes a row of the result."""
        part = self.schema.moved(cloud.select(tile.rows))
        if np.abs(part.xyz).max() >= MAX_COORD * self._voxel_size:
            part = ground(part)  # Strays, too far out for int32 cells.
        picks = np.arange(len(part))
        if not self._all_points:
            _, kept, picks, _ = quantize(part.xyz, self._voxel_size)
            part = part.select(kept)
        return place(PointCloud(part.xyz, self.schema.inputs(part)), self._voxel_size), picks


def _schema(run: train.TrainedRun, name: str) -> Schema:
    if run.task["name"] != "Segmentation":
        raise SparseError(
            f"{name} has learnt {run.task['name']}; only a run of Segmentation can label points"
        )
    if run.schema is None:
        raise SparseError(
            f"{name} does not say how a file becomes its input: its data set had no `schema`"
        )
    if len(run.schema.ids) != len(run.task["class_names"]):
        raise SparseError(
            f"{name} has {len(run.task['class_names'])} classes, but its schema has labels for "
            f"{len(run.schema.ids)}"
        )
    return run.schema
