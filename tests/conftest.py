import importlib.util
import os
import sys
from pathlib import Path

import jax
import numpy as np
import pytest

import jaxsparse as js
from jaxsparse.kernels import native

jax.config.update("jax_platforms", "cpu")
jax.config.update("jax_num_cpu_devices", 8)
# Compiling takes most of the suite's time. Tests that start a process keep the full optimiser.
jax.config.update("jax_disable_most_optimizations", True)

# `make sanitize` runs the suite on another build of the extension.
if path := os.environ.get("JAXSPARSE_TEST_MODULE"):
    spec = importlib.util.spec_from_file_location("_jaxsparse_cpu", path)
    sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules[spec.name])


def pytest_report_header():
    return f"instruction sets: {', '.join(native.cpu_module().instruction_sets())}"


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(params=["native", "portable"])
def backend(request):
    with js.backend(request.param):
        yield request.param


@pytest.fixture(params=[*native.cpu_module().instruction_sets(), "portable"])
def implementation(request):
    """Runs a test on each instruction set of this processor, and on the portable lowering."""
    module = native.cpu_module()
    before = module.instruction_set()
    if request.param != "portable":
        module.use_instruction_set(request.param)
    with js.backend("portable" if request.param == "portable" else "native"):
        yield request.param
    module.use_instruction_set(before)


@pytest.fixture
def semantickitti():
    folder = Path(os.environ.get("JAXSPARSE_DATA", ""), "semantickitti")
    if "JAXSPARSE_DATA" not in os.environ or not folder.is_dir():
        pytest.skip("needs real scans: set JAXSPARSE_DATA to a folder that holds semantickitti/")
    return folder.resolve()
