"""Whole training steps. Each measurement needs a fresh process, and gets one."""

import functools
import json
import pickle
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
from flax import nnx

import jaxsparse as js
from benchmarks import ours, scan
from benchmarks.memory import gibibytes
from benchmarks.processes import apart
from benchmarks.results import Figure
from benchmarks.timing import ratio
from jaxsparse import train
from jaxsparse.engine.loader import training_batches

RECIPES = train.RECIPES["spvcnn"]
TASK = train.Segmentation([str(index) for index in range(scan.CLASSES)])


def memory(data: str | None, rounds: int) -> Iterator[Figure]:
    weights = ours.weights(ours.minkunet(1.0))
    with tempfile.NamedTemporaryFile() as file:
        Path(file.name).write_bytes(pickle.dumps((weights, tuple(scan.voxels(scan.load(data))))))
        command = [sys.executable, "-m", "benchmarks.peer_memory", file.name]
        peer = float(subprocess.check_output(command, cwd=Path(__file__).parent.parent).split()[-1])
    plain, remat = (apart(_peak, data, remat) for remat in (False, True))
    name = "Peak memory of the process, MinkUNet 1.0, forward and backward"
    yield Figure(
        f"{name}, over spconv's", plain / peer, None, 0.7, f"{plain:.2f} GiB over {peer:.2f} GiB"
    )
    yield Figure(
        "The same with remat, over that without", remat / plain, None, 1, f"{remat:.2f} GiB"
    )


def startup(data: str | None, rounds: int) -> Iterator[Figure]:
    seconds = apart(_first_step, data)
    yield Figure("Seconds to SPVCNN 1.0's first step, with an empty cache", seconds, at_most=40)
    scans = scan.dataset(data, "train")
    for name, devices in (("small", 8), ("paper", 1)):
        settings = RECIPES[name].settings(len(scans), devices, steps=200)
        shapes = {
            (batch.points.feats.shape, jax.tree.structure(batch.points))
            for (batch,), _, _ in training_batches(
                train.Segmentation(scans.class_names), scans, settings, devices
            )
        }
        label = f"Compilations in 200 augmented steps, {name} recipe, --devices {devices}"
        yield Figure(label, len(shapes), at_most=3)


def devices(data: str | None, rounds: int) -> Iterator[Figure]:
    yield apart(_synced_over_local, data, 2 * rounds)
    waited = apart(_share_waited, data)
    yield Figure("Share of a step spent waiting for the loader, at worst", waited, at_most=0.01)


def _peak(data: str | None, remat: bool) -> float:
    job = ours.on_voxels(ours.minkunet(1.0, remat=remat), scan.voxels(scan.load(data)), True)
    for _ in range(3):
        jax.block_until_ready(job())
    return gibibytes("VmHWM")


def _spvcnn(width: float, synced: bool) -> js.models.SPVCNN:
    model = js.models.SPVCNN(4, scan.CLASSES, width=width, rngs=nnx.Rngs(0))
    model.set_attributes(axis_name=None if synced else ())
    return model


def _first_step(data: str | None) -> float:
    mesh = train.make_mesh(devices=1)
    batch = js.data.collate([scan.load(data)], scan.VOXEL_SIZE, shards=1)
    trainer = train.Trainer(_spvcnn(1.0, True), RECIPES["paper"].optimizer(100, 1), mesh, TASK)
    start = time.perf_counter()
    trainer.step(batch)
    return time.perf_counter() - start


def _synced_over_local(data: str | None, rounds: int) -> Figure:
    mesh, scans, recipe = train.make_mesh(devices=8), scan.dataset(data, "train"), RECIPES["small"]
    task = train.Segmentation(scans.class_names)
    (((batch,), _, _),) = training_batches(task, scans, recipe.settings(len(scans), 8, steps=1), 8)

    def job(synced: bool) -> Any:
        trainer = train.Trainer(_spvcnn(recipe.width, synced), recipe.optimizer(100, 8), mesh, TASK)
        return functools.partial(trainer.step, batch)

    return ratio("Synced step over unsynced, 8 devices", job(True), job(False), rounds, 1.1)


def _share_waited(data: str | None) -> float:
    mesh, scans, recipe = train.make_mesh(devices=8), scan.dataset(data, "train"), RECIPES["small"]
    model = js.models.SPVCNN(4, len(scans.class_names), width=recipe.width, rngs=nnx.Rngs(0))
    arguments = recipe.optimizer(16, 8), scans, scan.dataset(data, "val")
    with tempfile.TemporaryDirectory() as out:
        settings = recipe.settings(len(scans), 8, steps=16)
        train.fit(js.nn.convert_sync_batchnorm(model), *arguments, settings, mesh=mesh, out=out)
        _, *steps, _ = map(json.loads, Path(out, "metrics.jsonl").read_text().splitlines())
    return float(max(step["waited"] / step["seconds"] for step in steps))
