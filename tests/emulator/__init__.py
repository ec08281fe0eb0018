"""Runs the CUDA lowerings and kernels on XLA's CPU back end. docs/gpu.md says what it checks."""

import contextlib
import ctypes
import itertools
import sys

import jax
from jax.interpreters import mlir

from jaxsparse.kernels import cuda
from jaxsparse.kernels.primitive import Kernel

ORDERS = ("forward", "reversed", "shuffled")


def kernels():
    """Every primitive of the package, by name."""
    modules = [m for name, m in sys.modules.items() if name.startswith("jaxsparse.kernels.")]
    return {k.name: k for m in modules for k in vars(m).values() if isinstance(k, Kernel)}


class Emulator:
    """From its making on, native kernels on CPU devices are the emulated CUDA ones."""

    def __init__(self, path):
        self.library = library = ctypes.CDLL(str(path))
        library.emulator_handler_name.restype = ctypes.c_char_p
        library.emulator_handler.restype = ctypes.c_void_p
        library.emulator_is_capturable.restype = ctypes.c_bool
        names = itertools.takewhile(bool, map(library.emulator_handler_name, itertools.count()))
        self.handlers = [name.decode() for name in names]
        for number, name in enumerate(self.handlers):
            handler = jax.ffi.pycapsule(library.emulator_handler(number))
            jax.ffi.register_ffi_target(cuda.target_name(name), handler, platform="cpu")
        cuda.available = lambda: True
        for kernel in kernels().values():
            mlir.register_lowering(kernel.primitive, kernel._lower_cuda, platform="cpu")
        self._configure()

    @contextlib.contextmanager
    def configured(self, **settings):
        self._configure(**settings)
        try:
            yield
        finally:
            self._configure()

    def _configure(self, order="shuffled", architecture=90, misalignment=16):
        self.library.emulator_configure(ORDERS.index(order), architecture)
        self.library.emulator_misalign(misalignment)
