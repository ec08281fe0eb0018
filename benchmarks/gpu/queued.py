"""Timing work that is shorter than a wait for the GPU."""

from collections.abc import Mapping
from typing import Any

import jax

from benchmarks.timing import Job, Race


class QueuedRace(Race):
    """A race in which each job is started several times before its end is waited for."""

    def __init__(self, jobs: Mapping[str, Job], rounds: int) -> None:
        self._calls = 1 if jax.default_backend() == "cpu" else 10
        super().__init__({name: self._queued(job) for name, job in jobs.items()}, rounds)

    def seconds(self, name: str) -> float:
        return super().seconds(name) / self._calls

    def _queued(self, job: Job) -> Job:
        def run() -> Any:
            for _ in range(self._calls - 1):
                job()
            return job()

        return run
