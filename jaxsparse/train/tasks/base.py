"""What the training loop leaves open: the samples, the loss and the scores."""

import abc
from collections.abc import Hashable, Iterable
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np

from jaxsparse.data import Batch
from jaxsparse.data.batching import Placed
from jaxsparse.tensor import Fault
from jaxsparse.train.settings import Settings

Batches = tuple[Batch, ...]


class Source(Protocol):
    """A data set, of whatever items its task takes. Loader threads share one instance."""

    def __len__(self) -> int: ...

    def __getitem__(self, index: int) -> Any: ...

    def describe(self, index: int) -> str:
        """Names an item in error messages."""


class Sample(NamedTuple):
    """An item of a data set, ready for the devices.

    Attributes:
      clouds: from `place`. Each is collated with its like from the other samples into a `Batch` of
        its own, so a point's targets travel as its label or as more feature channels.
      truth: whatever `Task.score` needs. It stays on the host.
    """

    clouds: tuple[Placed, ...]
    truth: Any = None


class View(NamedTuple):
    """Points [N, 3] with their true classes, or -1, and their predicted ones."""

    xyz: np.ndarray
    truth: np.ndarray
    predicted: np.ndarray


class Report(Protocol):
    """The scores of an evaluation. The last line of its `str` sums them up.

    Attributes:
      totals: all that the scores are worked out from, as sums over the samples. With several
        processes, the loop adds up theirs.
    """

    totals: dict[str, np.ndarray]

    def record(self) -> dict[str, Any]:
        """Returns the entries for `metrics.jsonl`."""


class Task(abc.ABC):
    """What a model is to learn. `loss` and `predict` run on each device, on that device's share."""

    @abc.abstractmethod
    def sample(
        self, dataset: Any, index: int, settings: Settings, rng: np.random.Generator | None
    ) -> Sample:
        """Reads an item, on a loader thread. `rng` is for augmentation, and None in evaluation."""

    @abc.abstractmethod
    def loss(
        self, model: Any, batches: Batches, axis_name: Hashable | None
    ) -> tuple[jax.Array, Fault]:
        """Returns the loss of all devices together (see `global_mean`), and this device's fault.

        `Trainer` passes its mesh's axis. With None, the loss is that of these batches alone.
        """

    @abc.abstractmethod
    def predict(self, model: Any, batches: Batches) -> tuple[Any, Fault]:
        """Returns a pytree of arrays and the fault. In evaluation, a device has one sample."""

    @abc.abstractmethod
    def score(self, results: Iterable[tuple[Sample, Any]]) -> Report:
        """Scores each sample's arrays from `predict`, on the host. Padding follows its points.

        Each process scores its own samples, which may be none.
        """

    def view(self, sample: Sample, arrays: Any) -> View | None:
        """Returns what the run's top views show of a result, if its points have classes."""
        return None

    def check(self, batches: Batches) -> None:  # noqa: B027
        """Raises, on the host, for training batches that `loss` cannot take."""

    def description(self) -> dict[str, Any]:
        """Returns its entries in `run.json`. A run resumes only with the same ones."""
        return {"name": type(self).__name__}


def global_mean(values: jax.Array, mask: jax.Array, axis_name: Hashable | None) -> jax.Array:
    """Returns the mean of the values that `mask` selects on any device, or 0 if there is none.

    Its gradient for replicated parameters is already the global one, so it needs no `pmean`.
    """
    count = jnp.broadcast_to(mask, values.shape).sum()
    return global_ratio(jnp.where(mask, values, 0).sum(), count, axis_name)


def global_ratio(total: jax.Array, count: jax.Array, axis_name: Hashable | None) -> jax.Array:
    """`global_mean`, from each device's sum and count."""
    if axis_name is not None:
        total, count = jax.lax.psum((total, count), axis_name)
    return total / jnp.maximum(count, 1)
