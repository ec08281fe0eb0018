"""How a leaf appears in the `repr` of a tensor, a grid or a fault."""

import reprlib
from typing import Any

import jax

_SHORT = reprlib.Repr()
_SHORT.maxlevel, _SHORT.maxlist = 1, 3


def describe(leaf: Any) -> str:
    """Returns an array's type and shape, such as `float32[8,3]`, or a short `repr` of the rest."""
    if hasattr(leaf, "dtype") and isinstance(getattr(leaf, "shape", None), tuple):
        dtype = "float0" if leaf.dtype == jax.dtypes.float0 else leaf.dtype
        return f"{dtype}[{','.join(map(str, leaf.shape))}]"
    return _SHORT.repr(leaf)
