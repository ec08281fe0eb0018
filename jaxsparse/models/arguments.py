"""Lets a network remember how it was made, so that a run can make it again."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, Concatenate, ParamSpec, TypeVar

import numpy as np

Model = TypeVar("Model")
Arguments = ParamSpec("Arguments")


def records_arguments(
    init: Callable[Concatenate[Model, Arguments], None],
) -> Callable[Concatenate[Model, Arguments], None]:
    """Makes an `__init__` keep its arguments, less `rngs`, as the pairs `_arguments`."""

    @functools.wraps(init)
    def wrapper(self: Model, /, *args: Arguments.args, **kwargs: Arguments.kwargs) -> None:
        init(self, *args, **kwargs)
        bound = inspect.signature(init).bind(self, *args, **kwargs)
        bound.apply_defaults()  # A later release may have other defaults.
        _, *positional = zip(bound.arguments, bound.args, strict=False)
        self._arguments = tuple(  # type: ignore[attr-defined]
            (name, _static(value))
            for name, value in (*positional, *bound.kwargs.items())
            if name != "rngs"
        )

    return wrapper


def _static(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    return tuple(map(_static, value)) if isinstance(value, list | tuple | range) else value
