"""Loads the compiled CPU kernels and registers them with XLA."""

import functools
import importlib
import os
import re
from pathlib import Path
from types import ModuleType

import jax
from jaxlib.version import __version__ as jaxlib_version

from jaxsparse.errors import BackendError

INTERFACE = 9  # Equals `interface` in xla_ffi/common/module.h.

_REMEDY = (
    "Run `pip install .` in the jaxsparse checkout, or set JAXSPARSE_BACKEND=portable to use "
    "the slower kernels that need no build."
)


def target_name(kernel: str) -> str:
    """Returns the name of a kernel's custom call."""
    return f"jaxsparse_{kernel}"


@functools.cache
def cpu_module() -> ModuleType:
    """Returns the extension module, with its handlers registered."""
    try:
        module = importlib.import_module("_jaxsparse_cpu")
    except ImportError as error:
        raise BackendError(f"jaxsparse's CPU kernels did not load ({error}). {_REMEDY}") from error
    check_compatible(module, "CPU", _REMEDY)
    if instruction_set := os.environ.get("JAXSPARSE_ISA"):
        try:
            module.use_instruction_set(instruction_set)
        except ValueError as error:
            raise BackendError(f"JAXSPARSE_ISA: {error}") from None
    for kernel, handler in module.handlers().items():
        jax.ffi.register_ffi_target(target_name(kernel), handler, platform="cpu")
    return module


def check_compatible(module: ModuleType, kind: str, remedy: str) -> None:
    """Raises unless the module fits these sources and this jaxlib.

    XLA answers a handler from a newer FFI by shutting down its whole back end, so this has to
    come before registering.
    """
    if module.interface != INTERFACE:
        raise BackendError(
            f"jaxsparse's {kind} kernels were built from other sources (interface "
            f"{module.interface}, where {INTERFACE} is expected). {remedy}"
        )
    built, running = module.ffi_version, jaxlib_ffi_version()
    if built[0] != running[0] or built[1] > running[1]:
        raise BackendError(
            f"jaxsparse's {kind} kernels were built for jaxlib {module.jaxlib_version} "
            f"(FFI {built[0]}.{built[1]}) and cannot run on jaxlib {jaxlib_version} "
            f"(FFI {running[0]}.{running[1]}). {remedy}"
        )


def jaxlib_ffi_version() -> tuple[int, int]:
    """Returns the installed jaxlib's FFI version, which only its header states."""
    header = Path(jax.ffi.include_dir(), "xla/ffi/api/c_api.h").read_text(encoding="utf-8")
    numbers = dict(re.findall(r"#define XLA_FFI_API_(MAJOR|MINOR) (\d+)", header))
    return int(numbers["MAJOR"]), int(numbers["MINOR"])
