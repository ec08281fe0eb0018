import os
from pathlib import Path

import numpy as np
import pytest

import jaxsparse as js
from tests.devices import BACKENDS, DEVICE, IMPLEMENTATIONS, using

pytest_plugins = ["tests.skips"]


def pytest_report_header():
    return f"kernels: {DEVICE} ({', '.join(IMPLEMENTATIONS)})"


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(params=BACKENDS)
def backend(request):
    with js.backend(request.param):
        yield request.param


@pytest.fixture(params=IMPLEMENTATIONS)
def implementation(request):
    """Runs a test on each instruction set or order of threads, and on the portable lowering."""
    with using(request.param):
        yield request.param


def real_scans(name):
    folder = Path(os.environ.get("JAXSPARSE_DATA", ""), name)
    if "JAXSPARSE_DATA" not in os.environ or not folder.is_dir():
        pytest.skip(f"needs real scans: set JAXSPARSE_DATA to a folder that holds {name}/")
    return folder.resolve()


@pytest.fixture
def semantickitti():
    return real_scans("semantickitti")


@pytest.fixture
def airborne():
    return real_scans("airborne")
