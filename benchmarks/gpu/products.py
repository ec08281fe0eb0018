"""Convolutions and MinkUNet, against the portable path, a dense product and spconv."""

import functools
import importlib
import importlib.util
import operator
import sys
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

import jaxsparse as js
from benchmarks import ours, scan
from benchmarks.gpu.queued import QueuedRace
from benchmarks.layers import LAYERS, layer_inputs, layer_name
from benchmarks.results import Figure, require_agreement
from benchmarks.timing import Job


class Mode(NamedTuple):
    """One way to multiply, and how far the contenders' results may then differ."""

    label: str
    dtype: str
    backend: str
    precision: str
    tolerance: float


_FLOAT32 = Mode("float32", "float32", "native", "highest", 1e-4)
_FLOAT16 = Mode("float16 on tensor cores", "float16", "tensor_cores", "default", 2e-2)
_MODES = (
    _FLOAT32,
    Mode("float32 at the default precision", "float32", "native", "default", 1e-2),
    Mode("bfloat16", "bfloat16", "native", "default", 1e-1),
    Mode("TF32 on tensor cores", "float32", "tensor_cores", "tensorfloat32", 1e-2),
    _FLOAT16,
    Mode("bfloat16 on tensor cores", "bfloat16", "tensor_cores", "default", 1e-1),
)


def layers(cloud: js.data.PointCloud, rounds: int) -> Iterator[Figure]:
    for channels, stride, backward, *_ in LAYERS:
        name = layer_name(channels, stride, backward)
        coords, *floats = layer_inputs(cloud, channels, stride, backward)
        work = ours.pairs(coords) * channels**2 * (3 if backward else 1)
        for mode in _MODES:
            cast = operator.methodcaller("astype", jnp.dtype(mode.dtype))
            inputs = coords, *jax.tree.map(cast, floats)
            job, peer = functools.partial(ours.layer, *inputs), _peer(mode, "layer", *inputs)
            yield from _compare(name, mode, job, peer, work, rounds, lambda result: result)


def networks(cloud: js.data.PointCloud, rounds: int) -> Iterator[Figure]:
    name, voxels = "MinkUNet 1.0, forward and backward", scan.voxels(cloud)
    logits = operator.itemgetter(0)
    for mode in _FLOAT32, _FLOAT16:
        model = ours.minkunet(1.0, dtype=mode.dtype)
        peer = _peer(mode, "network", ours.weights(model), voxels, True, half=mode is _FLOAT16)
        job = functools.partial(ours.on_voxels, model, voxels, True)
        work = 3 * ours.multiply_adds(model, voxels.coords)
        yield from _compare(name, mode, job, peer, work, rounds, logits)


@functools.cache
def _spconv() -> Any:
    """Returns the module with spconv's workloads, or None."""
    if all(map(importlib.util.find_spec, ("torch", "spconv"))):
        peer = importlib.import_module("benchmarks.peer")
        if jax.default_backend() == "cpu" or peer.has_gpu():
            return peer
    print("spconv is left out: no CUDA build of it and PyTorch is installed.", file=sys.stderr)
    return None


def _peer(mode: Mode, workload: str, *arguments: Any, **options: Any) -> Job | None:
    """spconv has no bfloat16, and on a CPU no float16. Its float32 is not TF32."""
    device = "cpu" if jax.default_backend() == "cpu" else "cuda"
    comparable = mode is _FLOAT32 or (mode is _FLOAT16 and device == "cuda")
    if not comparable or _spconv() is None:
        return None
    return getattr(_spconv(), workload)(*arguments, device=device, **options)


def _dense(multiply_adds: int, dtype: str) -> Job:
    side = max(round(multiply_adds ** (1 / 3) / 16) * 16, 16)
    rows = jnp.ones((max(round(multiply_adds / side**2), 1), side), dtype)
    return ours.compiled(jnp.dot, rows, jax.random.normal(jax.random.key(0), (side, side), dtype))


def _compare(
    name: str,
    mode: Mode,
    compile_ours: Callable[[], Job],
    peer: Job | None,
    multiply_adds: int,
    rounds: int,
    compared: Callable[[Any], Any],
) -> Iterator[Figure]:
    name = f"{name}, {mode.label}"
    with jax.default_matmul_precision(mode.precision):
        jobs = {"dense": _dense(multiply_adds, mode.dtype)}
        for contender, chosen in (("ours", mode.backend), ("portable", "portable")):
            with js.backend(chosen):
                jobs[contender] = compile_ours()
    result = compared(jobs["ours"]())
    require_agreement(name, result, compared(jobs["portable"]()), mode.tolerance)
    if peer is not None:
        with _spconv().one_thread():
            expected = jax.tree.map(lambda tensor: tensor.cpu(), compared(peer()))
        require_agreement(f"{name} (spconv)", result, expected, mode.tolerance)
        jobs["spconv"] = _spconv().awaited(peer)

    race = QueuedRace(jobs, rounds)
    targets = {"portable": 5, "dense": None, "spconv": 1}
    for other in (other for other in targets if other in jobs):
        detail = f"{race.seconds(other) * 1e3:.3g} ms over {race.seconds('ours') * 1e3:.3g} ms"
        speedup = race.ratio(other, "ours")
        yield Figure(f"{name}: speed over {other}", speedup, targets[other], detail=detail)
