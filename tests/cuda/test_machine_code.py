"""What nvcc makes of the widest 16-bit tiles for an H100. See `make cuda-compile`."""

import importlib.util
import re
import shutil
import subprocess

import pytest

pytestmark = pytest.mark.cuda_module
WIDEST = r"PipelinedTileINS\d*_\d+(?:Bfloat16|Float16)ELi128E"


def dump(*options):
    module = importlib.util.find_spec("_jaxsparse_cuda")
    command = [shutil.which("cuobjdump") or "cuobjdump", "-arch", "sm_90", *options, module.origin]
    return subprocess.check_output(command, text=True)


@pytest.fixture(scope="module")
def resources():
    """Registers and bytes of stack, for the convolution and both gradients in two types."""
    found = re.findall(r"Function (\S+):\s+REG:(\d+) STACK:(\d+)", dump("-res-usage"))
    widest = {name: (int(r), int(stack)) for name, r, stack in found if re.search(WIDEST, name)}
    assert len(widest) == 6
    return widest


def innermost_loop(listing):
    """Returns the opcodes of the shortest loop that both copies and multiplies."""
    lines = re.findall(r"/\*([0-9a-f]{4,})\*/\s+(?:@!?U?P\w+ )?(\S+)([^;]*);", listing)
    addresses, loops = [int(address, 16) for address, _, _ in lines], []
    for end, (_, opcode, operands) in enumerate(lines):
        if opcode == "BRA" and (target := int(operands.split()[-1], 16)) < addresses[end]:
            loops.append([line[1] for line in lines[addresses.index(target) : end + 1]])
    whole = (loop for loop in loops if {"LDGSTS", "HMMA"} <= {op.split(".")[0] for op in loop})
    return min(whole, key=len)


def test_at_most_128_registers_and_no_spills(resources):
    assert all(registers <= 128 and stack == 0 for registers, stack in resources.values())


def test_the_loop_is_mostly_matrix_instructions_and_loads_no_single_feature(resources):
    listings = dump("-sass", "-fun", ",".join(resources)).split("Function :")[1:]
    assert len(listings) == len(resources)
    for loop in map(innermost_loop, listings):
        assert sum(op.startswith("HMMA.16816") for op in loop) == 32
        assert len(loop) <= 4 * 32
        # Features come by 16-byte copies and ldmatrix. Other loads fetch constants and indices.
        assert not [op for op in loop if re.fullmatch(r"(LDG|LDL|LD|LDS\.[US](8|16))(\..*)?", op)]
        assert [op for op in loop if op.startswith("LDGSTS")] == ["LDGSTS.E.BYPASS.128"] * 4
        assert sum(op.startswith("LDSM") for op in loop) == 12
