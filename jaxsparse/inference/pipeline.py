"""A trained run's classes for clouds of any size."""

import contextlib
import dataclasses
import functools
import itertools
import os
import warnings
from collections.abc import Callable, Collection, Generator, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh

from jaxsparse.data import Batch, CapacityPlan, Dataset, PointCloud, Schema
from jaxsparse.data.batching import Located, fullest_shard, locate, padded_batch, reserve
from jaxsparse.data.datasets import fields
from jaxsparse.data.scenes import Reader, Scene, is_las
from jaxsparse.data.schema import channel_columns, ground, named_columns, written_labels
from jaxsparse.data.tiles import Tile
from jaxsparse.engine.devices import AXIS, make_mesh
from jaxsparse.engine.predictor import Predictor
from jaxsparse.engine.prefetch import prefetch
from jaxsparse.errors import SparseError
from jaxsparse.formats import units
from jaxsparse.inference.views import view
from jaxsparse.kernels.kernel_map import MAX_COORD
from jaxsparse.messages import progress_bar
from jaxsparse.runs.trained import Model, TrainedRun, load_run
from jaxsparse.tasks.base import Batches
from jaxsparse.tasks.segmentation import Segmentation
from jaxsparse.tensor import Fault
from jaxsparse.tensor.arguments import static_int

Run = str | os.PathLike[str] | TrainedRun
# A cloud's name, what returns it, and what makes a scene of that.
PendingCloud = tuple[str, Callable[[], PointCloud], Callable[[PointCloud], Scene]]
_PLANNING_TILES = 24
_BAR = "{l_bar}{bar}| {n:.2f}/{total} files [{elapsed}<{remaining}]"


@dataclasses.dataclass
class Result:
    """What became of one cloud.

    Attributes:
      classes: int32 for each row; -1 where it is not finite, or set aside.
      chances: float32, for each row the probability of that class or of every class; else NaN.
      labels: the cloud's own, or -1.
      set_aside: for each row, whether it keeps that label.
      unlabelled: whether its label 0 means "never classified".
      error: why it has no classes, starting with its name.
    """

    classes: np.ndarray = dataclasses.field(init=False)
    chances: np.ndarray = dataclasses.field(init=False)
    labels: np.ndarray = dataclasses.field(init=False)
    set_aside: np.ndarray = dataclasses.field(init=False)
    unlabelled: bool = False
    error: str | None = None


class _Piece(NamedTuple):
    """A tile on its way to a device: `rows` of the cloud take the classes of `picks`."""

    name: str
    result: Result
    share: float  # Of the cloud's work.
    last: bool
    located: Located | None = None  # None for a cloud that is empty or has failed.
    rows: np.ndarray | None = None
    picks: np.ndarray | None = None
    view: int = 0


def _choose(
    task: Segmentation, every_class: bool, model: Any, batches: Batches
) -> tuple[Any, Fault]:
    """Predicts classes, and -1 for logits that are not finite, so that one tile fails alone."""
    logits, fault = task.predict(model, batches)
    finite = jnp.isfinite(logits).all(axis=1)
    chances = jax.nn.softmax(jnp.where(finite[:, None], logits, 0).astype(jnp.float32))
    classes = jnp.where(finite, logits.argmax(axis=1), -1)
    return (classes, chances if every_class else chances.max(axis=1)), fault


class Pipeline:
    """Cuts clouds into tiles, and runs those through a run's model. See `Labeller`."""

    def __init__(
        self,
        run: Run,
        model: Model | None,
        mesh: Mesh | None,
        tile_voxels: int | None,
        unit: str | None = None,
        columns: Sequence[str] | None = None,
        task: Segmentation | None = None,
        views: int = 1,
    ) -> None:
        self._views = static_int(views, "views", 1)
        devices = (make_mesh() if mesh is None else mesh).local_devices
        mesh = Mesh(np.array(devices), (AXIS,))
        if isinstance(run, str | os.PathLike):
            name, run = f"the run {run}", load_run(run, model=model)
        elif model is not None:
            raise SparseError("model= is for a run's folder. Pass it to load_run instead.")
        else:
            name = "the run"
        self.schema = _schema(run, name)
        if run.step < run.settings.steps and not run.best:
            steps = f"step {run.step:,} of {run.settings.steps:,}"
            warnings.warn(f"{name} has not ended: its weights are from {steps}", stacklevel=2)
        if tile_voxels is not None:
            self.schema = dataclasses.replace(self.schema, tile_voxels=tile_voxels)
        self.class_names: tuple[str, ...] = tuple(run.task["class_names"])
        self._settings, self._voxel_size = run.settings, run.settings.voxel_size
        self.reader = Reader.of(self.schema, unit, columns)
        self._task = task or _plain_task(run, name)
        self.ignored_class: int | None = run.task.get("ignore_label")
        choose = functools.partial(_choose, self._task)
        self._mesh, model = mesh, run.model
        self._predictor = functools.cache(
            lambda every_class: Predictor(model, mesh, functools.partial(choose, every_class))
        )
        self._predictor(False)
        self._plan = CapacityPlan()

    def ids(self, result: Result, keep: Collection[int] = ()) -> np.ndarray:
        """Returns the label that a file gets in each row. Rows with one to `keep` are set aside."""
        ids = np.array([*written_labels(self.schema), -1])
        ids = ids.astype(np.int32 if ids.max() < 2**31 else np.int64)[result.classes]
        kept = result.set_aside | np.isin(result.labels, list(keep))
        result.chances[kept] = np.nan
        return np.where(kept, result.labels, ids)

    def results(
        self, clouds: Sequence[PendingCloud], progress: bool, every_class: bool = False
    ) -> Generator[Result, None, None]:
        """Yields a result for each cloud in turn. Tiles are read and cut ahead, on a thread."""
        shape = (len(self.class_names),) if every_class else ()
        pieces = itertools.chain.from_iterable(self._pieces(source, shape) for source in clouds)
        steps = prefetch(lambda _: self._next_step(pieces), itertools.count(), workers=1, ahead=1)
        bar = progress_bar(len(clouds), "label", shown=progress, bar_format=_BAR)
        predictor, total = self._predictor(every_class or self._views > 1), np.zeros(0)
        with contextlib.closing(steps), bar:
            for group, batch in itertools.takewhile(lambda step: step[0], steps):
                arrays = () if batch is None else predictor(batch)
                shards = zip(*arrays, strict=True)
                for piece in group:
                    if piece.located is not None:
                        classes, chances = (array[piece.picks] for array in next(shards))
                        if classes.min() < 0:
                            piece.result.error = f"{piece.name}: a prediction is not finite"
                        if self._views > 1:  # A tile's views follow one another.
                            total = total + chances if piece.view else chances
                            classes, mean = total.argmax(axis=1), total / (piece.view + 1)
                            chances = mean if every_class else mean.max(axis=1)
                        piece.result.classes[piece.rows] = classes
                        piece.result.chances[piece.rows] = chances
                    bar.update(min(piece.share, len(clouds) - bar.n))
                    if piece.last:
                        yield piece.result

    def _next_step(self, pieces: Iterator[_Piece]) -> tuple[list[_Piece], Batch | None]:
        devices = self._mesh.size
        group = list(itertools.islice(pieces, devices))
        located = [piece.located for piece in group if piece.located is not None]
        return group, padded_batch(located, devices, devices, self._plan) if located else None

    def _pieces(self, source: PendingCloud, shape: tuple[int, ...]) -> Iterator[_Piece]:
        name, result, left = source[0], Result(), 1.0
        try:
            scene = self._scene(source, result, shape)
            schema, rows = self.schema, scene.rows
            tiles = scene.tiles(self._voxel_size, schema.tile_voxels, schema.tile_margin)
            cloud = schema.levelled(scene.cloud)
            del scene
            self._make_room(cloud, tiles)
            count = len(tiles) * self._views
            for number, (tile, side) in enumerate(itertools.product(tiles, range(self._views)), 1):
                located, picks = self._locate(cloud, tile, side)
                left -= 1 / count
                own = rows[tile.rows[tile.core]], picks[tile.core]
                yield _Piece(name, result, 1 / count, number == count, located, *own, side)
            if tiles:
                return
        except SparseError as error:
            result.error = str(error) if name in str(error) else f"{name}: {error}"
        except MemoryError:
            result.error = f"{name}: there is not enough memory for its points"
        yield _Piece(name, result, left, True)

    def _scene(self, source: PendingCloud, result: Result, shape: tuple[int, ...]) -> Scene:
        """Reads and checks a cloud, and gives the result its rows."""
        (name, read, make_scene), schema = source, self.schema
        cloud = read()
        result.classes = np.full(len(cloud), -1, np.int32)
        result.chances = np.full((len(cloud), *shape), np.nan, np.float32)
        labels = np.int32(-1) if cloud.labels is None else cloud.labels
        result.labels = np.broadcast_to(labels, len(cloud))
        result.set_aside = self.reader.set_aside(cloud)
        if not schema.sets_aside and (flagged := self.reader.flagged(cloud).sum()):
            warnings.warn(
                f"{name} has {flagged:,} points that are withheld or noise, which a run of format "
                "1 labels like any others. Train again to have them set aside.",
                stacklevel=2,
            )
        result.unlabelled = is_las(cloud) and not self.reader.zero_is_label
        if len((scene := make_scene(cloud)).rows):
            channel_columns(self.reader.fields, cloud)
            columns = named_columns(scene.cloud)
            ranges = {n: fields.usual_range(columns[n]) for n in schema.ranges if n in columns}
            fields.warn_if_unlike(name, ranges, schema.ranges, "in training")
            if schema.unit is None:
                _warn_of_unit(name, cloud.crs)
        return scene

    def _make_room(self, cloud: PointCloud, tiles: list[Tile]) -> None:
        if len(tiles) > 1:  # Each growth of the plan would cost a compilation.
            fullest = max(tiles, key=lambda tile: len(tile.rows))
            some = [fullest, *tiles[:: 1 + len(tiles) // _PLANNING_TILES]]
            counts = [fullest_shard([self._locate(cloud, tile)[0]], 1) for tile in some]
            reserve(np.max(counts, axis=0).tolist(), self._plan)

    def _locate(self, cloud: PointCloud, tile: Tile, side: int = 0) -> tuple[Located, np.ndarray]:
        """Prepares a tile as evaluation does. Each of its points takes a row of the result."""
        part = self.schema.moved(cloud.select(tile.rows))
        # Heights over a terrain are features by now, and would not follow a change of scale.
        part = view(part, side, self._views, scaled=self.schema.terrain is None)
        if (np.abs(part.xyz) >= MAX_COORD * np.array(self._voxel_size)).any():
            part = ground(part)  # Strays, too far out for int32 cells.
        tiles = _OneTile(part, self.schema, self.class_names)
        sample = self._task.sample(tiles, 0, self._settings, None)
        match sample.truth:
            case (np.ndarray(), np.ndarray() as picks) if len(picks) == len(part):
                return locate(sample.clouds[0], self._voxel_size), picks
        raise SparseError("to label, a task's sample must keep the truth that Segmentation's has")


class _OneTile(Dataset):
    def __init__(self, tile: PointCloud, schema: Schema, class_names: tuple[str, ...]) -> None:
        self.schema, self.class_names, self.in_features = schema, class_names, len(schema.channels)
        self._tile = dataclasses.replace(tile, labels=np.full(len(tile), -1, np.int32))

    def __len__(self) -> int:
        return 1

    def __getitem__(self, index: int) -> PointCloud:
        return self._tile


def _plain_task(run: TrainedRun, name: str) -> Segmentation:
    """Returns a task that labels as the run's does. Format 1 stored no `overrides`."""
    unknown = [] if run.task["name"] == "Segmentation" else ["sample", "predict"]
    if own := run.task.get("overrides", unknown):
        raise SparseError(
            f"{name} has learnt {run.task['name']}, whose {' and '.join(own)} may be its own. "
            "Label from Python, and pass that as task="
        )
    return Segmentation(run.task["class_names"], all_points=run.task["all_points"])


def _warn_of_unit(name: str, crs: str | None) -> None:
    if crs is not None and units.is_readable(crs) and (unit := units.declared_unit(crs)) != "m":
        warnings.warn(
            f"{name} has the unit {unit}, and the run has stored none, so it takes the coordinates "
            "as they are. Train again to have them converted.",
            stacklevel=2,
        )


def _schema(run: TrainedRun, name: str) -> Schema:
    if not {"class_names", "all_points"} <= run.task.keys():  # As `Segmentation` describes itself.
        raise SparseError(
            f"{name} has learnt {run.task['name']}; only a run of Segmentation, or of a "
            "subclass, can label points"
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
