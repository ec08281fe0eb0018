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
for fault in map(np.int64, sys.argv[1:]):
    try:
        print(jax.ffi.ffi_call("jaxsparse_cuda_faulty", x)(x, fault=fault)[0].item(-1))
    except (ValueError, RuntimeError) as error:
        print(repr(error))
"""
# By their numbers in tests/emulator/faulty.cu.
SURVIVED = {
    0: "31.0",  # No fault.
    1: "nan",  # Shared memory that was not written.
    8: "nan",  # A result that was not written.
    9: "invalid configuration",  # Too tall a grid,
    10: "invalid configuration",  # too many threads,
    11: "invalid configuration",  # and too much shared memory.
    12: "wrong stream",
}
FATAL = {
    2: "others that do not come",  # To a barrier,
    3: "others that do not come",  # and to a vote.
    4: "wrote to an operand",
    5: "misaligned address",
    6: "use-after-poison",  # A read past shared memory.
    7: "not aligned to 32 bytes",
    13: "use-after-poison",  # Device memory touched by the host.
}


def test_each_rule_is_enforced(tmp_path):
    module = build(tmp_path, "xla_ffi", "tests/emulator/faulty.cu")
    printed = run_python("-c", COPY, *SURVIVED, JAXSPARSE_TEST_MODULE=module).stdout
    for line, message in zip(printed.splitlines(), SURVIVED.values(), strict=True):
        assert message in line
    for fault, message in FATAL.items():
        ended = run_python("-c", COPY, fault, check=False, JAXSPARSE_TEST_MODULE=module)
        assert ended.returncode != 0
        assert message in ended.stderr
