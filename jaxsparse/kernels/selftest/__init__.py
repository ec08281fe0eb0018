"""Calls of every native kernel, with answers from NumPy, for `doctor` and a GPU's first use."""

from collections.abc import Container

import jax

from jaxsparse.kernels.backends import TRIAL_MULTIPLY_ADDS, TRIAL_TENSOR_CORES, Backend
from jaxsparse.kernels.selftest import arrays, maps, products, rows, sets
from jaxsparse.kernels.selftest.case import Case, Outcome, run_all
from jaxsparse.kernels.tensor_cores import is_product

__all__ = ["cases", "check", "label", "run_all"]


def cases(every_tile: bool = False) -> dict[str, Case]:
    """Returns each kernel's case. `every_tile` adds the sizes that reach all of a GPU's code."""
    calls = products.calls(every_tile) | maps.calls(every_tile) | rows.calls(every_tile)
    calls |= sets.calls() | arrays.calls()
    return {name: Case(each) for name, each in calls.items()}


def check(
    names: Container[str], device: jax.Device, *, gpu: bool
) -> dict[tuple[str, Backend], Outcome]:
    """Runs the named kernels, and returns the outcomes by name and trial back end.

    On a GPU a convolution runs twice: with and without tensor cores.
    """
    trials = {}
    for name, case in cases(every_tile=gpu).items():
        if name in names:
            for backend in [TRIAL_MULTIPLY_ADDS] + [TRIAL_TENSOR_CORES] * (
                gpu and is_product(name)
            ):
                trials[name, backend] = case, backend
    return run_all(trials, device)


def label(name: str, backend: Backend) -> str:
    """Spells out a key of `check`'s result."""
    return f"{name} on tensor cores" if backend == TRIAL_TENSOR_CORES else name
