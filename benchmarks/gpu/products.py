"""Convolutions and MinkUNet, against the portable path, a dense product and spconv."""

import functools
import importlib
import importlib.util
import sys
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx

import jaxsparse as js
from benchmarks import ours, scan
from benchmarks.gpu.queued import QueuedRace
from benchmarks.layers import LAYERS, layer_inputs, layer_name
from benchmarks.results import Figure, require_agreement
from benchmarks.timing import Job

# The name, the features' type, our back end, the precision, and how far results may differ.
_MODES = (
    ("float32", "float32", "native", "highest", 1e-4),
    ("float32 at the default precision", "float32", "native", "default", 1e-2),
    ("bfloat16", "bfloat16", "native", "default", 1e-1),
    ("TF32 on tensor cores", "float32", "tensor_cores", "tensorfloat32", 1e-2),
    ("float16 on tensor cores", "float16", "tensor_cores", "default", 2e-2),
    ("bfloat16 on tensor cores", "bfloat16", "tensor_cores", "default", 1e-1),
)


def layers(cloud: js.data.PointCloud, rounds: int) -> Iterator[Figure]:
    for channels, stride, backward, *_ in LAYERS:
        coords, *floats = layer_inputs(cloud, channels, stride, backward)
        work = ours.pairs(coords) * channels**2 * (3 if backward else 1)
        for mode in _MODES:
            inputs = (
                coords,
                *jax.tree.map(lambda a, mode=mode: a.astype(jnp.dtype(mode[1])), floats),
            )
            peer = _peer(mode[0], "layer", *inputs)
            name, job = (
                layer_name(channels, stride, backward),
                functools.partial(ours.layer, *inputs),
            )
            yield from _compare(name, mode, job, peer, work, rounds, lambda result: result)


def networks(cloud: js.data.PointCloud, rounds: int) -> Iterator[Figure]:
    voxels = scan.voxels(cloud)
    for mode in _MODES[0], _MODES[4]:
        model = ours.minkunet(1.0, dtype=mode[1])
        weights = jax.device_get(nnx.to_pure_dict(nnx.state(model, nnx.Param)))
        peer = _peer(mode[0], "network", weights, voxels, True, half=mode[1] == "float16")
        job = functools.partial(ours.on_voxels, model, voxels, True)
        work = 3 * ours.multiply_adds(model, voxels.coords)
        name = "MinkUNet 1.0, forward and backward"
        yield from _compare(
            name, mode, job, peer, work, rounds, lambda result: result[0]
        )  # Logits.


@functools.cache
def _spconv() -> Any:
    """Returns the module with spconv's workloads, or None."""
    if all(map(importlib.util.find_spec, ("torch", "spconv"))):
        peer = importlib.import_module("benchmarks.peer")
        if jax.default_backend() == "cpu" or peer.has_gpu():
            return peer
    print("spconv is left out: no CUDA build of it and PyTorch is installed.", file=sys.stderr)
    return None


def _peer(mode: str, workload: str, *arguments: Any, **options: Any) -> Job | None:
    """spconv has no bfloat16, and on a CPU no float16. Its float32 is not TF32."""
    device = "cpu" if jax.default_backend() == "cpu" else "cuda"
    comparable = mode == "float32" or (mode.startswith("float16") and device == "cuda")
    if not comparable or _spconv() is None:
        return None
    return getattr(_spconv(), workload)(*arguments, device=device, **options)


def _dense(multiply_adds: int, dtype: str) -> Job:
    side = max(round(multiply_adds ** (1 / 3) / 16) * 16, 16)
    rows = jnp.ones((max(round(multiply_adds / side**2), 1), side), dtype)
    return ours.compiled(jnp.dot, rows, jax.random.normal(jax.random.key(0), (side, side), dtype))


def _compare(
    name: str,
    mode: tuple[str, str, str, str, float],
    compile_ours: Callable[[], Job],
    peer: Job | None,
    multiply_adds: int,
    rounds: int,
    compared: Callable[[Any], Any],
) -> Iterator[Figure]:
    label, dtype, backend, precision, tolerance = mode
    name = f"{name}, {label}"
    with jax.default_matmul_precision(precision):
        jobs = {"dense": _dense(multiply_adds, dtype)}
        for contender, chosen in (("ours", backend), ("portable", "portable")):
            with js.backend(chosen):
                jobs[contender] = compile_ours()
    result = compared(jobs["ours"]())
    require_agreement(name, result, compared(jobs["portable"]()), tolerance)
    if peer is not None:
        with _spconv().one_thread():
            expected = jax.tree.map(lambda tensor: tensor.cpu(), compared(peer()))
        require_agreement(f"{name} (spconv)", result, expected, tolerance)
        jobs["spconv"] = _spconv().awaited(peer)

    race = QueuedRace(jobs, rounds)
    targets = {"portable": 5, "dense": None, "spconv": 1}
    for other in (other for other in targets if other in jobs):
        detail = f"{race.seconds(other) * 1e3:.3g} ms over {race.seconds('ours') * 1e3:.3g} ms"
        speedup = race.ratio(other, "ours")
        yield Figure(f"{name}: speed over {other}", speedup, targets[other], detail=detail)
