"""Where the tests run, as JAXSPARSE_TEST_DEVICE says: on the `cpu`, a `gpu`, or the `emulator`.

JAXSPARSE_TEST_MODULE is the path of the emulator, or of another build of the CPU module.
JAXSPARSE_TEST_OPTIMISED=1 leaves XLA's optimisations on.
Off the CPU, JAXSPARSE_TEST_TENSOR_CORES=1 puts float32 on tensor cores: see `split_products`.
"""

import contextlib
import gc
import importlib.util
import os
import sys
from unittest import mock

import jax

import jaxsparse as js
from jaxsparse.kernels import cuda, first_use, native
from tests import split_products
from tests.emulator import ORDERS, Emulator

DEVICE = os.environ.get("JAXSPARSE_TEST_DEVICE", "cpu")
_MODULE = os.environ.get("JAXSPARSE_TEST_MODULE")

jax.config.update("jax_platforms", "cuda,cpu" if DEVICE == "gpu" else "cpu")
jax.config.update("jax_num_cpu_devices", 8)

# Compiling takes most of the suite's time. A process that a test starts has the full compiler,
# unless it is given this environment. The older emitters save a third; XLA aborts at a flag that
# it does not know, so they are asked for only where they have been tried.
QUICK = {"JAX_DISABLE_MOST_OPTIMIZATIONS": "1"}
if jax.__version__.startswith("0.10."):
    QUICK["XLA_FLAGS"] = f"{os.environ.get('XLA_FLAGS', '')} --xla_cpu_use_fusion_emitters=false"
    QUICK["XLA_FLAGS"] = QUICK["XLA_FLAGS"].strip()
if DEVICE != "gpu" and not os.environ.get("JAXSPARSE_TEST_OPTIMISED"):
    jax.config.update("jax_disable_most_optimizations", True)
    with mock.patch.dict(os.environ, QUICK):
        jax.numpy.ones(2)  # XLA reads its flags once.
gc.set_threshold(100_000, 50, 50)  # Tracing makes many objects, and few cycles.

emulator = None
if DEVICE == "emulator":
    emulator, IMPLEMENTATIONS, BACKENDS = Emulator(_MODULE), ORDERS, ["native"]
elif DEVICE == "gpu":
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # Workers share the GPU.
    cuda.module()  # Or the portable kernels would be tested in its place.
    first_use.one_of_each_kind = list  # Nor may a wrong kernel be bypassed.
    IMPLEMENTATIONS = BACKENDS = ["native", "portable"]
elif DEVICE == "cpu":
    if _MODULE:
        _spec = importlib.util.spec_from_file_location("_jaxsparse_cpu", _MODULE)
        sys.modules[_spec.name] = importlib.util.module_from_spec(_spec)
        _spec.loader.exec_module(sys.modules[_spec.name])
    IMPLEMENTATIONS = [*native.cpu_module().instruction_sets(), "portable"]
    BACKENDS = ["native", "portable"]
else:
    raise ValueError(f"JAXSPARSE_TEST_DEVICE must be cpu, gpu or emulator, not {DEVICE!r}")
if DEVICE != "cpu":
    jax.config.update("jax_default_matmul_precision", "highest")
    if os.environ.get("JAXSPARSE_TEST_TENSOR_CORES"):
        split_products.install("cuda" if DEVICE == "gpu" else "cpu")


@contextlib.contextmanager
def using(implementation):
    """Runs kernels on one of the IMPLEMENTATIONS."""
    with contextlib.ExitStack() as stack:
        stack.enter_context(js.backend("portable" if implementation == "portable" else "native"))
        if implementation in ORDERS:
            stack.enter_context(emulator.configured(order=implementation))
        elif implementation not in BACKENDS:
            module = native.cpu_module()
            stack.callback(module.use_instruction_set, module.instruction_set())
            module.use_instruction_set(implementation)
        yield
