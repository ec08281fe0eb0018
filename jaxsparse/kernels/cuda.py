"""Loads the optional CUDA kernels, after checking that this machine can run them."""

import functools
import importlib
import sys
import warnings
from collections.abc import Iterable
from types import ModuleType

import jax

from jaxsparse.errors import BackendError
from jaxsparse.kernels import native

_REBUILD = f"Run `JAXSPARSE_CUDA=ON {sys.executable} -m pip install .` in the jaxsparse checkout"


def target_name(kernel: str) -> str:
    """Returns the name of a kernel's custom call."""
    return native.target_name(f"cuda_{kernel}")


@functools.cache
def module() -> ModuleType:
    """Returns the extension module, with its handlers registered."""
    remedy = f"{_REBUILD}. Before driver 580, that needs nvcc of CUDA 12 on the PATH."
    try:
        loaded = importlib.import_module("_jaxsparse_cuda")
    except ImportError as error:
        raise BackendError(f"jaxsparse's CUDA kernels did not load ({error}). {remedy}") from error
    native.check_compatible(loaded, "CUDA", remedy)
    check_runs_on(loaded, map(architecture, local_gpus()))
    for device in local_gpus():
        try:
            loaded.load_kernels(device.local_hardware_id)
        except RuntimeError as error:
            raise BackendError(
                f"jaxsparse's CUDA kernels did not load on {device}: {error}."
            ) from None
    for kernel, handler in loaded.handlers().items():
        jax.ffi.register_ffi_target(target_name(kernel), handler, platform="CUDA")
    return loaded


@functools.cache
def available() -> bool:
    """Says whether the CUDA kernels can be used. If not, it warns, once."""
    try:
        module()
    except BackendError as error:
        warnings.warn(f"{error} Until then, GPUs run the slower portable kernels.", stacklevel=2)
        return False
    return True


def local_gpus() -> list[jax.Device]:
    """Returns this process's CUDA devices. Compiling ahead of time needs none."""
    try:
        return jax.local_devices(backend="cuda")
    except RuntimeError:
        return []


def one_of_each_kind() -> list[jax.Device]:
    """Returns the first local GPU of each kind. JAX's default device counts as the first."""
    gpus, default = local_gpus(), jax.config.values["jax_default_device"]
    first: dict[str, jax.Device] = {}
    for gpu in sorted(gpus, key=lambda gpu: gpu != default):
        first.setdefault(gpu.device_kind, gpu)
    return list(first.values())


def architecture(device: jax.Device) -> int:
    """Returns 90 for compute capability 9.0."""
    return int(device.compute_capability.replace(".", "").rstrip("af"))


def version_text(version: int) -> str:
    """Spells a version as CUDA numbers it: 12080 is 12.8."""
    return f"{version // 1000}.{version % 1000 // 10}"


def machine_code_text(built: ModuleType) -> str:
    """Lists the architectures that a module has machine code for."""
    return ", ".join(f"sm_{code}" for code in built.machine_code)


def check_runs_on(built: ModuleType, architectures: Iterable[int]) -> None:
    """Raises unless the driver can run the module on GPUs of these architectures."""
    for gpu in architectures:
        driver = built.driver_version()
        # Machine code also runs on later GPUs of its generation, with any driver of its CUDA's
        # major version. PTX runs on all later GPUs, but the driver must be as new as the toolkit.
        exact = any(code // 10 == gpu // 10 and code <= gpu for code in built.machine_code)
        if not exact and built.ptx > gpu:
            raise BackendError(
                f"jaxsparse's CUDA kernels were built for {machine_code_text(built)}, and this GPU "
                f"is sm_{gpu}. "
                f"{_REBUILD}, with JAXSPARSE_CUDA_ARCHITECTURES={gpu} and an nvcc that knows it."
            )
        needed = built.toolkit_version // 1000 * 1000 if exact else built.toolkit_version
        if driver < needed:
            raise BackendError(
                f"jaxsparse's CUDA kernels need a driver for CUDA {version_text(needed)}, and this "
                f"one runs up to {version_text(driver)}. Update the driver, or: {_REBUILD}, with "
                f"nvcc {version_text(driver)} on the PATH."
            )
