"""Putting a state dict's arrays into a model's variables: all of them, or none."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from flax import nnx

from jaxsparse.errors import SparseError
from jaxsparse.interop.files import as_numpy
from jaxsparse.messages import some


class Slot(NamedTuple):
    """A variable, and what converts the stored array, if that is no linear layer's or norm's."""

    variable: nnx.Variable
    convert: Callable[[np.ndarray], np.ndarray] | None = None


def fill(model: nnx.Module, slots: Mapping[str, Slot], state: Mapping[str, Any]) -> None:
    """Gives each slot the array of its key, or raises and names the keys that do not fit."""
    values, misshapen = {}, []
    for key in slots.keys() & state.keys():
        stored, variable = as_numpy(state[key]), slots[key].variable
        value = _converted(key, stored, slots[key])
        if value is None or value.shape != variable.shape:
            misshapen.append(f"{key} of shape {stored.shape}")
        else:
            values[key] = jnp.asarray(value, variable.dtype)
    extra = [k for k in state.keys() - slots.keys() if not k.endswith("num_batches_tracked")]
    found = {"missing": sorted(slots.keys() - state.keys()), "extra": extra, "misshapen": misshapen}
    problems = [
        f"{len(keys)} {kind}: {some(sorted(keys), 8)}" for kind, keys in found.items() if keys
    ]
    if problems:
        raise SparseError(
            f"the weights do not fit this {type(model).__name__}. " + ". ".join(problems)
        )
    for key, slot in slots.items():
        slot.variable[...] = values[key]


def _converted(key: str, stored: np.ndarray, slot: Slot) -> np.ndarray | None:
    if slot.convert is not None:
        try:
            return slot.convert(stored)
        except SparseError:
            return None
    if slot.variable.ndim == 1 and stored.shape[:-1] == (1,):  # MinkowskiEngine's biases.
        return stored[0]
    return stored.T if key.endswith("weight") else stored
