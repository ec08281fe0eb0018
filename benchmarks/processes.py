"""Measurements that earlier work in the same process would change."""

import contextlib
import multiprocessing
import os
import sys
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from typing import Any
from unittest import mock

import jax


def apart(function: Callable[..., Any], *arguments: Any, **environment: str) -> Any:
    """Returns `function(*arguments)` from a fresh process that has no compilation cache."""
    with (
        mock.patch.dict(os.environ, environment),
        ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process,
    ):
        return process.submit(_quietly, function, *arguments).result()


def _quietly(function: Callable[..., Any], *arguments: Any) -> Any:
    jax.config.update("jax_enable_compilation_cache", False)
    with contextlib.redirect_stdout(sys.stderr):
        return function(*arguments)
