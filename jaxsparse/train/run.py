"""A run in progress: where it starts from, and what it keeps. Only process 0 writes."""

import logging
import math
import os
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from jaxsparse import processes
from jaxsparse.data.plan import plan_record, stored_plan
from jaxsparse.engine.signals import Exited
from jaxsparse.engine.step import ResumableTrainer
from jaxsparse.errors import SparseError
from jaxsparse.messages import say
from jaxsparse.runs import checkpoints, storage
from jaxsparse.runs.board import Board
from jaxsparse.runs.checkpoints import Checkpoint
from jaxsparse.runs.description import require_resumable, require_same
from jaxsparse.runs.folder import (
    MERIT,
    RunFolder,
    best_evaluation,
    is_evaluation,
    stored_description,
)
from jaxsparse.tasks.report import flat
from jaxsparse.train.callbacks import Callback

# With no `save_every`, checkpoints are at least so many seconds apart, and so many times as long as
# the last one took.
_LEAST_SECONDS, _SAVES_APART = 30, 50


class Run:
    """Call `open` in every process. The other methods are no collectives.

    Attributes:
      step: the steps so far.
      skipped: those of the steps that changed nothing.
      best: the merit and the step of the best evaluation so far, in process 0.
      folder: the folder, in process 0.
    """

    path: Path

    def __init__(
        self,
        trainer: ResumableTrainer,
        description: dict[str, Any],
        save_every: int | None,
        callbacks: Sequence[Callback],
    ) -> None:
        self.trainer, self._description, self._save_every = trainer, description, save_every
        self.step = self._saved = self.skipped = 0
        self.best: tuple[float, int] | None = None
        self._callbacks = callbacks
        self.folder: RunFolder | None = None
        self._board: Board | None = None
        self._due = 0.0

    def open(
        self,
        out: str | os.PathLike[str] | None,
        *,
        resume: bool,
        data_changed: bool,
        tensorboard: bool,
    ) -> None:
        """Claims the folder, and with `resume` gives the trainer its last whole checkpoint."""
        path, step = processes.on_first(lambda: self._claim(out, resume, data_changed))
        self.path = Path(path)
        processes.share(lambda: self._follow(step))
        self._require_agreement()
        processes.on_first(lambda: self._begin(tensorboard))
        start = f"Resuming after step {step} in" if step else "Writing to"
        nothing = "There is no checkpoint to resume, so this starts anew. " * (resume and not step)
        level = logging.WARNING if out is None or nothing else logging.INFO  # The user cannot know.
        say(f"{nothing}{start} {path}. The first step compiles, which takes a while.", level)

    def close(self) -> None:
        if self.folder is not None:
            self.folder.close()

    def log(self, **record: Any) -> None:
        """Writes the values of a step or of an evaluation, and hands them to the callbacks."""
        if self.folder is None:
            return
        line = storage.as_json({"step": self.step} | record)
        self.folder.log(line)
        if self._board is not None:
            self._board.log(line)
        values = {name: value for name, value in flat(line).items() if name != "step"}
        if is_evaluation(line) and MERIT in values:
            self.best = max(self.best or (-math.inf, 0), (values[MERIT], self.step))
        try:
            self._call_back(values, is_evaluation(line))
        except SystemExit as request:
            raise Exited(request) from None

    def _call_back(self, values: dict[str, float], evaluated: bool) -> None:
        for callback in self._callbacks:
            if evaluated:
                self.trainer.update_model()
                self.trainer.model.eval()
                callback.after_evaluation(self.step, dict(values), self.trainer.model)
            else:
                callback.after_step(self.step, dict(values))

    def evaluation_due(self, step: int) -> bool:
        """Says whether the state after a step is one to evaluate."""
        steps, every = self._schedule()
        return step == steps or bool(step and every and step % every == 0)

    def next_evaluation(self) -> int:
        """Returns the first later step whose state is one to evaluate."""
        steps, every = self._schedule()
        return min(steps, (self.step // every + 1) * every) if every else steps

    def save_due(self, step: int) -> bool:
        """Says whether this process is to save the state after a step that has been begun."""
        self._due = self._due or time.monotonic() + _LEAST_SECONDS
        every = self._save_every
        due = (step % every == 0) if every else (time.monotonic() >= self._due)
        return due and self.folder is not None

    def save(self) -> None:
        """Writes a checkpoint, unless one has been tried at this step."""
        if self.folder is None or self.step == self._saved:
            return
        self._saved, began = self.step, time.monotonic()
        every_plan = self.trainer.plans.items()
        record = {
            "run": self._description,
            "samples_seen": self.step * self._description["settings"]["batch_size"],
            "skipped": self.skipped,
            "devices": self.trainer.mesh.size,
            "plans": {name: list(map(plan_record, plans)) for name, plans in every_plan},
        }
        self.folder.sync()
        checkpoint = Checkpoint(self.step, self.trainer.arrays(), record)
        checkpoints.save(self.path, checkpoint, self.best and self.best[1])
        now = time.monotonic()
        self._due = now + max(_LEAST_SECONDS, _SAVES_APART * (now - began))

    def _schedule(self) -> tuple[int, int | None]:
        settings = self._description["settings"]
        return settings["steps"], settings["eval_every"]

    def _claim(
        self, out: str | os.PathLike[str] | None, resume: bool, data_changed: bool
    ) -> tuple[str, int]:
        self.folder = RunFolder(out, resume)
        path = self.folder.path
        if resume and (stored := stored_description(path)) is not None:
            require_resumable(stored, self._description, path, data_changed)
            self._description["devices"] = stored["devices"]  # A recipe may depend on them.
            if (checkpoint := checkpoints.load_last(path)) is not None:
                self._restore(checkpoint)
            elif any(map(is_evaluation, self.folder.records())):  # Each follows a checkpoint.
                raise SparseError(
                    f"the run in {path} has scores, but its checkpoints are gone. Put them back, "
                    "or choose a new folder."
                )
        return str(path), self.step

    def _follow(self, step: int) -> None:
        if step == self.step:
            return
        if step not in checkpoints.steps(self.path):
            raise SparseError(f"to resume, every process must be able to read {self.path}")
        self._restore(checkpoints.load(self.path, step))

    def _restore(self, checkpoint: Checkpoint) -> None:
        if checkpoint.step > (steps := self._description["settings"]["steps"]):
            raise SparseError(f"the run is at step {checkpoint.step}, past the {steps} asked for")
        self.trainer.restore(checkpoint.arrays)
        self.step = self._saved = checkpoint.step
        self.skipped = checkpoint.record.get("skipped", 0)
        if checkpoint.record["devices"] == self.trainer.mesh.size:  # Rows are those of one device.
            for name, plans in self.trainer.plans.items():
                plans[:] = map(stored_plan, checkpoint.record["plans"][name])

    def _require_agreement(self) -> None:
        if processes.rank_and_count()[1] == 1:
            return
        own = self._description | {"values": checkpoints.checksum(self.trainer.arrays())}
        own["steps"] = self._schedule()
        first, *others = processes.share(lambda: own)
        for index, other in enumerate(others, 1):
            require_same(other, first, f"process {index} has another run than process 0")

    def _begin(self, tensorboard: bool) -> None:
        assert self.folder is not None
        with storage.writing(f"to {self.path}"):
            checkpoints.set_aside(self.path, after=self.step)
        self.folder.begin(self._description, self.step, self.evaluation_due(self.step))
        self.best = best_evaluation(self.folder.records(), checkpoints.steps(self.path))
        self._board = Board(self.path, self.step) if tensorboard else None
