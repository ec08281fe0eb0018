"""The command line that the training examples share."""

import argparse
import contextlib
import sys
from collections.abc import Iterator, Mapping

from flax import nnx

from jaxsparse.errors import BackendError, SparseError
from jaxsparse.train.devices import make_mesh, use_compilation_cache
from jaxsparse.train.loop import fit
from jaxsparse.train.recipes import Recipe
from jaxsparse.train.settings import Settings
from jaxsparse.train.task import Source, Task

_SETTINGS = "steps", "batch_size", "voxel_size", "max_points", "crop", "eval_every", "seed"


class Command(argparse.ArgumentParser):
    """A parser with the flags of a training run. Add more with `add_argument`.

    Args:
      description: for `--help`.
      recipes: the choices of `--recipe`, which the other flags override. The first is the default.
      data: what `--data` names.
    """

    def __init__(self, description: str | None, recipes: Mapping[str, Recipe], data: str) -> None:
        super().__init__(description=description)
        self._recipes, add = recipes, self.add_argument
        add("--devices", type=int, help="how many; with no accelerator, the CPU is split up")
        add("--platform", choices=["cpu", "gpu", "tpu"], help="default: accelerators, if any")
        add("--data", metavar="DIR", help=f"{data}; default: simulated data")
        add("--out", metavar="RUN", help="a new or empty folder; default: one under runs/")
        add("--recipe", choices=list(recipes), default=next(iter(recipes)), help="sets defaults")
        add("--steps", type=int, help="optimizer updates")
        add("--batch-size", type=int, help="samples in a step, on all devices together")
        add("--width", type=float, help="scales the network's channels; 1.0 is the full size")
        add("--voxel-size", type=float, help="in the clouds' units")
        add("--max-points", type=int, help="of a training cloud")
        add("--crop", type=float, help="train on random squares with sides of this length")
        add("--eval-every", type=int, help="steps between evaluations")
        add("--seed", type=int, default=0)
        add("--dtype", choices=["float32", "bfloat16"], default="float32", help="of the features")

    @contextlib.contextmanager
    def running(self) -> Iterator[argparse.Namespace]:
        """Reads the flags and claims the devices. Within it, bad input exits with one line."""
        self._flags = flags = self.parse_args()
        self._recipe = self._recipes[flags.recipe]
        if flags.width is None:
            flags.width = self._recipe.width
        try:
            if not 0 < flags.width < float("inf"):
                raise SparseError(f"width must be a positive number, not {flags.width}")
            self._mesh = make_mesh(flags.devices, flags.platform)
            use_compilation_cache()
            yield flags
        except (SparseError, BackendError, FloatingPointError) as error:
            sys.exit(f"error: {error}")

    def settings(self, train_set: Source) -> Settings:
        """Returns the recipe's settings, with the flags that were given. Call it in `running`."""
        flags = vars(self._flags)
        overrides = {name: flags[name] for name in _SETTINGS if flags[name] is not None}
        return self._recipe.settings(len(train_set), self._mesh.size, **overrides)

    def fit(
        self, model: nnx.Module, train_set: Source, val_set: Source, task: Task | None = None
    ) -> None:
        """Trains as the recipe and the flags say, and prints the scores. Call it in `running`."""
        settings = self.settings(train_set)
        optimizer = self._recipe.optimizer(settings.steps, self._mesh.size)
        arguments = model, optimizer, train_set, val_set, settings
        print(fit(*arguments, mesh=self._mesh, task=task, out=self._flags.out))
