"""Imports the packages of the `files` extra when a file needs them."""

import importlib
from types import ModuleType

from jaxsparse.errors import SparseError


def needed(module: str) -> ModuleType:
    try:
        return importlib.import_module(module)
    except ImportError:
        raise SparseError(
            f"it needs the module {module}. Run `pip install '.[files]'` in the jaxsparse checkout."
        ) from None
