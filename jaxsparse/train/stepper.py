"""Taking a run's steps with the host ahead of the devices.

The host queues a step before it has seen the outcome of the one before. A step that is bad changes
nothing, and neither do those behind it. The host then repeats it on its own, with nothing queued,
and there plans grow and errors are raised. If it is still not finite, it is skipped.

A process that needs the others' attention, for a batch that does not fit, an error or a signal,
makes its next step a bad one by a veto. So the hosts exchange nothing while all goes well.
"""

import collections
import contextlib
import logging
import math
import time
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from jaxsparse import processes
from jaxsparse.engine.loader import Loader, errors_name_samples
from jaxsparse.engine.signals import Signals, stop_for
from jaxsparse.engine.update import Outcome
from jaxsparse.messages import say, some
from jaxsparse.tasks.base import Batches
from jaxsparse.train.run import Run

# The steps that are queued behind the one that the host waits for. Each holds a batch on the
# devices, delays a stop, and is wasted behind a bad step.
_AHEAD = 1
# A step that is not finite is skipped, up to so many in a row, and so many within so many steps.
_SKIPS_IN_A_ROW, _SKIPS, _SKIP_WINDOW = 2, 5, 100


class Stepper:
    """Takes, logs and saves the steps of a run, and gives each loss to `after_step`."""

    def __init__(
        self, run: Run, loader: Loader, signals: Signals, after_step: Callable[[float], None]
    ) -> None:
        self._run, self._loader, self._signals, self._after_step = run, loader, signals, after_step
        self._queued: collections.deque[Outcome] = collections.deque()  # From `run.step + 1` on.
        self._failure: Exception | None = None  # Of the disk, until the others can be told.
        self._since = self._waited = 0.0
        self._skipped: list[int] = []

    def advance(self, last: int) -> None:
        """Takes the steps up to `last`, in every process. It leaves none queued."""
        self._since = time.perf_counter()
        while self._run.step < last:
            batches = self._step_alone()
            try:
                if batches is not None:
                    self._run_ahead(last, batches)
            except Exception:
                with contextlib.suppress(Exception):  # The first error says more.
                    self._drain()
                raise
            self._drain()
            stop_for(processes.share(self._news))

    def _step_alone(self) -> Batches | None:
        """Returns the step's batches, or None if it was skipped."""
        with self._waiting():
            batches, _, names = self._loader.agree()
        step = self._run.step + 1
        try:
            with errors_name_samples(names, f"step {step}"):
                self._run.trainer.step(*batches)
        except FloatingPointError as error:
            self._skip(step, error)
            return None
        self._record(self._run.trainer.values)
        return batches

    def _skip(self, step: int, error: FloatingPointError) -> None:
        self._skipped = [*(old for old in self._skipped if old > step - _SKIP_WINDOW), step]
        in_a_row = set(range(step - _SKIPS_IN_A_ROW, step)) <= set(self._skipped)
        hopeless = step > _SKIPS_IN_A_ROW or self._run.evaluation_due(step)
        untrained = hopeless and self._run.skipped == step - 1  # Also before a resume.
        if in_a_row or untrained or len(self._skipped) > _SKIPS:
            earlier = (
                f", after skipping step {some(self._skipped[:-1])}" if self._skipped[1:] else ""
            )
            raise FloatingPointError(f"{error}{earlier}") from None
        say(f"Skipped: {error}.", logging.WARNING)
        self._run.skipped += 1
        self._record({"skipped": str(error)})

    def _run_ahead(self, last: int, stand_in: Batches) -> None:
        """Queues steps until one proves bad.

        A step holds collectives, so every process must queue as many. Whether there is another
        therefore depends only on the outcome of a fixed earlier one, even if more are known.
        """
        run, alone = self._run, processes.rank_and_count()[1] == 1
        for step in range(run.step + 1, last + 1):
            if not self._settle(step - 1 - _AHEAD):
                return
            stopping = self._signals.received or self._failure is not None
            with self._waiting():
                batches = None if stopping else self._loader.peek(len(self._queued))
            if batches is None and alone:
                return
            self._queued.append(run.trainer.queue(batches or stand_in, veto=batches is None))
            if run.save_due(step):
                self._settle(step)  # The next step would overwrite its state.

    def _settle(self, step: int) -> bool:
        """Waits for the steps up to this one, and says whether all have been taken."""
        while self._run.step < step:
            if self._run.trainer.wait(self._queued[0]) is None:
                return False
            self._queued.popleft()
            self._record(self._run.trainer.values)
        return True

    def _drain(self) -> None:
        if not self._settle(self._run.step + len(self._queued)):
            self._run.trainer.wait(self._queued[-1])
            self._queued.clear()

    def _record(self, values: Mapping[str, Any]) -> None:
        run, now = self._run, time.perf_counter()
        seconds, waited = now - self._since, self._waited
        self._since, self._waited = now, 0.0
        run.step += 1
        self._loader.advance()
        try:
            run.log(**values, seconds=round(seconds, 4), waited=round(waited, 4))
            if not self._queued and run.save_due(run.step):
                run.save()
                self._since = time.perf_counter()
        except Exception as error:
            self._failure = self._failure or error
        self._after_step(values.get("loss", math.nan))

    def _news(self) -> int:
        if self._failure is not None:
            raise self._failure
        return self._signals.received

    @contextlib.contextmanager
    def _waiting(self) -> Iterator[None]:
        began = time.perf_counter()
        yield
        self._waited += time.perf_counter() - began
