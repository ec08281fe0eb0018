"""The training loop."""

import contextlib
import logging
import os
from collections.abc import Mapping, Sequence
from typing import Any

import optax
from flax import nnx
from jax.sharding import Mesh

from jaxsparse import processes
from jaxsparse.data.batching import warn_of_scale
from jaxsparse.engine.loader import read_sample, require_shares, training_loader
from jaxsparse.engine.signals import Signals, Stopped
from jaxsparse.engine.step import ResumableTrainer
from jaxsparse.errors import SparseError
from jaxsparse.messages import progress_bar, say
from jaxsparse.optional import needed
from jaxsparse.runs import checkpoints
from jaxsparse.runs.description import describe
from jaxsparse.runs.folder import MERIT, is_evaluation, stored_description
from jaxsparse.runs.pictures import Pictures
from jaxsparse.tasks.base import Results, Source, Task, require_source
from jaxsparse.tasks.report import Report
from jaxsparse.tasks.segmentation import default_task
from jaxsparse.tasks.settings import Settings
from jaxsparse.tensor.arguments import static_int
from jaxsparse.train import evaluation
from jaxsparse.train.callbacks import Callback, require_callbacks
from jaxsparse.train.run import Run
from jaxsparse.train.stepper import Stepper


def fit(
    model: nnx.Module,
    optimizer: optax.GradientTransformation,
    train_set: Source,
    val_set: Source,
    settings: Settings,
    *,
    mesh: Mesh,
    task: Task | None = None,
    out: str | os.PathLike[str] | None = None,
    resume: bool = False,
    data_changed: bool = False,
    save_every: int | None = None,
    tensorboard: bool = False,
    callbacks: Sequence[Callback] = (),
    notes: Mapping[str, Any] | None = None,
) -> Any:
    """Trains a model in place, leaves it in evaluation mode, and returns its scores on `val_set`.

    If an error, SIGTERM or Ctrl-C stops the run, it first saves the state after the last good
    step, which the model then holds too. SIGTERM becomes `SystemExit`. A second Ctrl-C, or a
    failure of a device, can leave both the checkpoints and the model as they were.

    Args:
      model: whatever the task takes.
      optimizer: with its schedule.
      train_set: the samples to learn from: a `Dataset`, a `PairDataset`, or for a task of your
        own, anything with their `__len__`, `__getitem__` and `describe`.
      val_set: the samples to evaluate on.
      settings: steps, batch size, voxel size and augmentation.
      mesh: from `make_mesh`.
      task: by default, `Segmentation` into the data set's classes.
      out: a new or empty folder; by default one under `runs/`.
      resume: goes on from the last whole checkpoint in `out`, if there is one. Only the devices,
        `steps` and `eval_every` may differ from the run's.
      data_changed: resumes although the training set has another number of samples, as after a
        bad file was taken out. Their order then changes too.
      save_every: steps between checkpoints. By default they come by the clock. Every evaluation
        has one too.
      tensorboard: also writes the metrics as TensorBoard events.
      callbacks: are told of each step and evaluation.
      notes: whatever else `run.json` should hold.

    Examples:
      >>> streets = js.data.SimulatedStreets("train", scans=2, beams=8, columns=40)
      >>> model = nn.Linear(streets.in_features, len(streets.class_names), rngs=nnx.Rngs(0))
      >>> settings = train.Settings(steps=2, batch_size=1, voxel_size=1.0)
      >>> options = {"mesh": train.make_mesh(devices=1), "out": "first"}
      >>> scores = train.fit(model, optax.adam(0.01), streets, streets, settings, **options)
      >>> Path("first/checkpoints/2").is_dir()
      True
    """
    require_source(train_set)
    require_source(val_set)
    task = task or default_task(train_set)
    if resume and out is None:
        raise SparseError("to resume, name the run's folder: --out RUN, or out=")
    if save_every is not None:
        static_int(save_every, "save_every", 1)
    require_callbacks(callbacks)
    if tensorboard:
        needed("tensorboardX", "TensorBoard logging")
    if len(train_set) == 0 or len(val_set) == 0:
        raise SparseError("the training and the validation set each need at least one sample")
    # A run keeps its batch size on other devices, some of which then get fewer samples.
    shards = mesh.size * settings.accumulate
    if settings.batch_size % shards and not (resume and out and stored_description(out)):
        passes = f" times {settings.accumulate} passes" * (settings.accumulate > 1)
        raise SparseError(
            f"the batch size counts the samples of all devices, so {settings.batch_size} must be a "
            f"multiple of the {mesh.size} devices{passes}"
        )
    require_shares(settings.batch_size)
    # A validation set that does not fit must not end a long run.
    processes.on_first(lambda: _try_sample(task, val_set, settings))

    rule: Any = {name: getattr(settings, name) for name in ("accumulate", "clip", "ema")}
    trainer = ResumableTrainer(model, optimizer, mesh, task, **rule)
    description = describe(model, task, train_set, settings, mesh.size, notes)
    run = Run(trainer, description, save_every, callbacks)
    with contextlib.closing(run):
        run.open(out, resume=resume, data_changed=data_changed, tensorboard=tensorboard)
        try:
            return _Loop(run, train_set, val_set, settings).run_saving()
        finally:
            if trainer.at_rest:
                trainer.update_model()
                model.eval()


def _try_sample(task: Task, dataset: Source, settings: Settings) -> None:
    warn_of_scale(read_sample(task, dataset, 0, settings, None).located, settings.voxel_size)


def _has_loss(record: Mapping[str, Any]) -> bool:
    return "loss" in record and not is_evaluation(record)


class _Loop:
    def __init__(self, run: Run, train_set: Source, val_set: Source, settings: Settings) -> None:
        self.run, self.trainer, self.signals = run, run.trainer, Signals()
        self.train_set, self.val_set, self.settings = train_set, val_set, settings
        self.pictures = Pictures(run.folder, self.trainer.task)

    def run_saving(self) -> Report:
        with self.signals.deferred():
            try:
                return self._to_the_end()
            except Exception as error:
                self._save_after(error)
                if isinstance(error, Stopped):
                    raise error.as_exit() from None
                raise

    def _to_the_end(self) -> Report:
        run, settings, trainer = self.run, self.settings, self.trainer
        shards, plans = trainer.mesh.size * settings.accumulate, trainer.plans["training"]
        loading = training_loader(trainer.task, self.train_set, settings, shards, plans, run.step)

        def show(loss: float) -> None:
            bar.set_postfix(loss=f"{loss:.3f}", refresh=False)
            bar.update()

        with (
            progress_bar(settings.steps, "train", unit="step", initial=run.step) as bar,
            loading as loader,
        ):
            stepper = Stepper(run, loader, self.signals, show)
            while run.step < settings.steps:
                # A checkpoint comes before its step's evaluation, so a resumed run starts there.
                if run.evaluation_due(run.step):
                    say(f"step {run.step}: {str(self._evaluate()).splitlines()[-1]}")
                stepper.advance(run.next_evaluation())
        report = self._evaluate()
        records = run.folder.records() if run.folder else []
        if losses := [record["loss"] for record in records if _has_loss(record)]:
            say(f"Loss {losses[0]:.3f} at the first step, {losses[-1]:.3f} at the last.")
        if run.best is not None and run.best[1] != run.step:
            say(
                f"Step {run.best[1]} scored best. To use it, pass --best, or best=True to load_run."
            )
        return report

    def _evaluate(self) -> Report:
        def after_batch(names: Sequence[str], results: Results) -> None:
            self.pictures.collect(names, results)
            self.signals.check()

        def keep() -> None:
            merit = getattr(report, "merit", None)
            self.run.log(**report.record() | ({} if merit is None else {MERIT: merit}))
            self.pictures.draw(report)

        processes.on_first(self.run.save)
        predictor, task = self.trainer.predictor, self.trainer.task
        report = evaluation.score(predictor, task, self.val_set, self.settings, after_batch)
        processes.on_first(keep)
        return report

    def _save_after(self, error: Exception) -> None:
        """Keeps the last good state. Failing at that must not hide the first error."""
        # Every process has these errors at once. After another, some may be in any collective.
        ours = isinstance(error, Stopped | SparseError | FloatingPointError)
        everywhere = ours or processes.was_shared(error)
        try:
            if self.trainer.at_rest:
                processes.on_first(self.run.save) if everywhere else self.run.save()
        except SparseError as failure:
            if isinstance(error, Stopped):
                raise failure from None
            say(f"Also, {failure}", logging.WARNING)
        if saved := checkpoints.steps(self.run.path):
            advice = f"go on with --out {self.run.path} --resume"
            if not isinstance(error, Stopped):
                advice = f"mend the cause, and {advice}. Add --data-changed if the files differ"
            say(f"Stopped. Step {saved[-1]} is saved: {advice}.", logging.WARNING)
        self.pictures.draw(None)
