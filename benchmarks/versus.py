"""MinkUNet and single layers: native, spconv, the portable path and the machine's ceiling."""

import functools
import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax

import jaxsparse as js
from benchmarks import ours, peer, scan
from benchmarks.layers import LAYERS, layer_inputs, layer_name
from benchmarks.results import Comparison, Figure, require_agreement
from benchmarks.timing import CEILING_FLOPS, Job, Race, ceiling
from jaxsparse.kernels import native


class Workload(NamedTuple):
    name: str
    ours: Callable[[], Job]
    peer: Job
    multiply_adds: int
    tolerance: float
    compared: Callable[[Any], Any] = lambda result: result


def networks(cloud: js.data.PointCloud, rounds: int) -> Iterator[Comparison]:
    voxels = scan.voxels(cloud)
    for width, speedup, shares in ((1.0, 1.5, (0.9, 0.85)), (0.5, 2, (0.4, 0.4))):
        model = ours.minkunet(width)
        weights = ours.weights(model)
        forward = ours.multiply_adds(model, voxels.coords)
        for backward in (False, True):
            workload = Workload(
                f"MinkUNet {width}, {'forward and backward' if backward else 'inference'}",
                functools.partial(ours.on_voxels, model, voxels, backward),
                peer.network(weights, voxels, backward),
                forward * (3 if backward else 1),
                # Among 10^8 ReLU inputs, rounding flips some, and each flip changes the gradient.
                tolerance=2e-2 if backward else 1e-5,
            )
            if backward:
                workload = workload._replace(compared=_logits_and_first_gradient)
            yield _compare(workload, rounds, speedup, shares[backward])


def layers(cloud: js.data.PointCloud, rounds: int) -> Iterator[Comparison]:
    for channels, stride, backward, speedup, share in LAYERS:
        inputs = layer_inputs(cloud, channels, stride, backward)
        workload = Workload(
            layer_name(channels, stride, backward),
            functools.partial(ours.layer, *inputs),
            peer.layer(*inputs),
            ours.pairs(inputs[0]) * channels**2 * (3 if backward else 1),
            tolerance=1e-5,
        )
        yield _compare(workload, 2 * rounds, speedup, share)


def _logits_and_first_gradient(result: Any) -> Any:
    logits, grads = result
    return logits, grads["stem"][0]["layer"]["kernel"][...]


def _compare(work: Workload, rounds: int, speedup: float, share: float | None) -> Comparison:
    with js.backend("native"):
        jobs = {"native": work.ours()}
    if native.cpu_module().instruction_set().startswith("avx512"):
        jobs["avx2"] = ours.forced(jobs["native"], "avx2")
    with peer.one_thread():
        expected = work.peer()
    for name, job in jobs.items():
        require_agreement(f"{work.name} ({name})", work.compared(job()), expected, work.tolerance)

    with js.backend("portable"):
        portable = work.ours()
    start = time.perf_counter()
    result = jax.block_until_ready(portable())
    portable_seconds = time.perf_counter() - start  # Once only: it is slow.
    require_agreement(f"{work.name} (portable)", work.compared(result), expected, work.tolerance)

    race = Race({"ceiling": ceiling(), **jobs, "spconv": work.peer}, rounds)
    achieved = 2 * work.multiply_adds / CEILING_FLOPS * race.ratio("ceiling", "native")
    return Comparison(
        work.name,
        {name: race.seconds(name) for name in (*jobs, "spconv")} | {"portable": portable_seconds},
        CEILING_FLOPS / race.seconds("ceiling") / 1e9,
        Figure("times spconv's speed", race.ratio("spconv", "native"), speedup),
        Figure("share of the ceiling", achieved, share),
    )
