"""The emulator finds what it is there to find. Each case ends a process of its own."""

import shutil
import subprocess
import sys

import pytest

from tests.devices import DEVICE
from tests.helpers import ROOT, run_python

pytestmark = pytest.mark.skipif(DEVICE != "emulator", reason="needs the emulator")


def build(out, sources, kernel):
    """Returns an emulator that has one file of kernels."""
    variables = f"OUT={out}", f"SOURCES={sources}", f"KERNELS={kernel}", f"PYTHON={sys.executable}"
    command = ["env", "-u", "LD_PRELOAD", "make", "-f", "tests/emulator/Makefile", *variables]
    subprocess.run(command, cwd=ROOT, check=True, stdout=subprocess.DEVNULL)
    return str(out / "emulator.so")


@pytest.mark.parametrize(
    ("file", "right", "wrong", "message"),
    [
        ("slices.h", "__syncthreads();", "", "AssertionError"),
        ("norm.cu", "first + i * step, end - 1)", "first + i * step, end)", "heap-buffer-overflow"),
    ],
    ids=["a removed barrier", "an index off by one"],
)
def test_a_fault_in_our_kernels_fails_their_tests(tmp_path, file, right, wrong, message):
    sources = shutil.copytree(ROOT / "xla_ffi", tmp_path / "xla_ffi")
    text = (sources / "cuda" / file).read_text()
    assert text.count(right) == 1
    (sources / "cuda" / file).write_text(text.replace(right, wrong))
    module = build(tmp_path, sources, sources / "cuda/norm.cu")
    test = "tests/kernels/test_norm.py::test_a_gate_is_shut_at_zero_and_open_to_nan"
    arguments = "-m", "pytest", "-x", "--capture=no", "-p", "no:cacheprovider", test
    result = run_python(*arguments, check=False, JAXSPARSE_TEST_MODULE=module)
    assert result.returncode != 0
    assert message in result.stdout + result.stderr


COPY = """
import sys, jax, numpy as np, tests.devices
x = np.arange(32, dtype=np.float32)[None]
print(jax.ffi.ffi_call("jaxsparse_cuda_faulty", x)(x, fault=np.int64(sys.argv[1]))[0, -1])
"""
# By their numbers in tests/emulator/faulty.cu.
FAULTS = {
    "none": "31.0",
    "shared memory that was not written": "nan",
    "a barrier that some threads skip": "others that do not come",
    "a vote that a lane skips": "others that do not come",
    "a write to an operand": "wrote to an operand",
    "a misaligned vector": "misaligned address",
    "a read past shared memory": "use-after-poison",
    "a misaligned fragment": "not aligned to 32 bytes",
    "a result that was not written": "nan",
    "too tall a grid": "invalid configuration",
    "too many threads": "invalid configuration",
    "too much shared memory": "invalid configuration",
    "another stream": "wrong stream",
    "device memory touched by the host": "use-after-poison",
}


def test_each_rule_is_enforced(tmp_path):
    module = build(tmp_path, "xla_ffi", "tests/emulator/faulty.cu")
    for number, (fault, message) in enumerate(FAULTS.items()):
        result = run_python("-c", COPY, number, check=False, JAXSPARSE_TEST_MODULE=module)
        assert message in (result.stderr if result.returncode else result.stdout), fault
