"""Timing on a machine whose speed drifts."""

import statistics
import time
from collections.abc import Callable, Mapping
from typing import Any

import jax
import numpy as np

Job = Callable[[], Any]

_SETTLE = 0.15  # Seconds for the previous library's threads to stop spinning.
_SAMPLE = 0.3  # A short job is repeated for this long.
_SIDE = 3072
CEILING_FLOPS = 2 * _SIDE**3


def seconds(job: Job) -> float:
    """Returns the mean time of a job over one sample."""
    time.sleep(_SETTLE)
    start, calls = time.perf_counter(), 0
    while calls == 0 or time.perf_counter() - start < _SAMPLE:
        jax.block_until_ready(job())
        calls += 1
    return (time.perf_counter() - start) / calls


def race(jobs: Mapping[str, Job], rounds: int) -> dict[str, float]:
    """Returns each job's median time. They take turns, so that drift reaches all alike."""
    for job in jobs.values():
        jax.block_until_ready(job())
    samples = [{name: seconds(job) for name, job in jobs.items()} for _ in range(rounds)]
    return {name: statistics.median(sample[name] for sample in samples) for name in jobs}


def ceiling() -> Job:
    """Returns NumPy's float32 matrix product, which does `CEILING_FLOPS` operations."""
    a, b, out = np.random.default_rng(0).random((3, _SIDE, _SIDE), np.float32)
    return lambda: np.matmul(a, b, out=out)
