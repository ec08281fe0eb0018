"""Resident memory, as Linux counts it."""

import ctypes
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any


def gibibytes(field: str) -> float:
    """Reads `VmRSS`, the memory in use, or `VmHWM`, its peak."""
    (kibibytes,) = re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())
    return int(kibibytes) / 2**20


def growth(job: Callable[[], Any]) -> float:
    """Returns how far memory peaks above its level before one of our jobs."""
    import jax  # Not at the top: spconv's process measures itself with this file too.

    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")  # Resets the peak.
    before = gibibytes("VmRSS")
    jax.block_until_ready(job())
    return gibibytes("VmHWM") - before
