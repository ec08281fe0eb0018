"""The NVIDIA GPUs that the driver reports, whether or not JAX can use them.

It needs the standard library alone, as the build reads it before anything is installed. As a
script, for the Makefile, it prints the extra to install and the architectures to build, or nothing.
"""

import dataclasses
import importlib.util
import os
import re
import subprocess

_QUERY = ["nvidia-smi", "--query-gpu=driver_version,compute_cap,name", "--format=csv,noheader"]


@dataclasses.dataclass(frozen=True)
class Gpu:
    name: str
    driver: int  # The version's first number.
    architecture: int  # 90 for compute capability 9.0.


def find() -> list[Gpu]:
    """Returns the machine's GPUs: none if `nvidia-smi` is missing or fails."""
    try:
        listing = subprocess.check_output(_QUERY, text=True, stderr=subprocess.DEVNULL, timeout=60)
    except (OSError, subprocess.SubprocessError):
        return []
    rows = re.findall(r"^(\d+)[\d.]*, (\d+)\.(\d), (.+)$", listing, re.MULTILINE)
    return [Gpu(name, int(driver), int(major + minor)) for driver, major, minor, name in rows]


def fitting_extras(gpus: list[Gpu]) -> list[str]:
    """Returns the extras whose JAX plugin runs on these GPUs, newest first."""
    return [
        extra
        for extra, driver, architecture in (("cuda13", 580, 75), ("cuda12", 525, 52))
        if gpus and all(g.driver >= driver and g.architecture >= architecture for g in gpus)
    ]


def extra_for(gpus: list[Gpu]) -> str | None:
    """Returns the one of those that is installed, or else the newest."""
    return max(fitting_extras(gpus), key=_has_plugin, default=None)


def _has_plugin(extra: str) -> bool:
    return importlib.util.find_spec(f"jax_{extra}_plugin") is not None


def why_unused(platforms: str | None) -> str | None:
    """Explains why JAX, with this `jax_platforms`, found no GPU. None if there is none to find."""
    if not (gpus := find()):
        return None
    extra, visible = extra_for(gpus), os.environ.get("CUDA_VISIBLE_DEVICES")
    if platforms and not re.search("cuda|gpu", platforms):
        reason = f"JAX_PLATFORMS is {platforms!r}"
    elif visible in ("", "-1"):
        reason = f"CUDA_VISIBLE_DEVICES is {visible!r}"
    elif extra is None:
        reason = f"it or its driver ({gpus[0].driver}) is too old for JAX, which needs driver 525"
    elif not _has_plugin(extra):
        reason = f"JAX's plugin for it is missing. Run `pip install '.[{extra}]'` in the checkout"
    else:
        reason = f"JAX's {extra} plugin did not start. Set JAX_PLATFORMS=cuda to see its error"
    return f"The {gpus[0].name} is unused: {reason}."


if __name__ == "__main__":
    found = find()
    if best := extra_for(found):
        print(best, ",".join(sorted({str(gpu.architecture) for gpu in found})))
