"""scikit-build-core's build back end, with nvcc from NVIDIA's wheels where that is needed.

An extra cannot add to a build's requirements, so this asks the driver which GPUs there are.
"""

import importlib.metadata
import os
import runpy
import shutil
from pathlib import Path
from typing import Any

from scikit_build_core import build

build_sdist = build.build_sdist
get_requires_for_build_sdist = build.get_requires_for_build_sdist
prepare_metadata_for_build_wheel = build.prepare_metadata_for_build_wheel
prepare_metadata_for_build_editable = build.prepare_metadata_for_build_editable

# Every driver of CUDA 13 runs the code of 13.0, PTX included. CUDA 12's wheels have no nvcc.
_VERSION = "13.0"
_WHEELS = "nvidia-nvvm", *(f"nvidia-cuda-{part}" for part in ("nvcc", "crt", "runtime", "cccl"))


def get_requires_for_build_wheel(config_settings: Any = None) -> list[str]:
    return build.get_requires_for_build_wheel(config_settings) + _compiler_requirements()


def get_requires_for_build_editable(config_settings: Any = None) -> list[str]:
    return build.get_requires_for_build_editable(config_settings) + _compiler_requirements()


def build_wheel(*arguments: Any, **options: Any) -> str:
    _choose_compiler()
    return build.build_wheel(*arguments, **options)


def build_editable(*arguments: Any, **options: Any) -> str:
    _choose_compiler()
    return build.build_editable(*arguments, **options)


def _compiler_requirements() -> list[str]:
    return [f"{name}=={_VERSION}.*" for name in _WHEELS] if _wants_wheels() else []


def _wants_wheels() -> bool:
    mode = os.environ.get("JAXSPARSE_CUDA", "AUTO").upper()
    if mode == "WHEELS":
        return True
    if mode not in ("AUTO", "ON") or os.environ.get("CUDACXX"):
        return False
    gpus = runpy.run_path(str(Path(__file__).parents[1] / "jaxsparse/gpus.py"))
    if found := gpus["find"]():
        return "cuda13" in gpus["fitting_extras"](found)
    return mode == "ON" and not (shutil.which("nvcc") or shutil.which("/usr/local/cuda/bin/nvcc"))


def _choose_compiler() -> None:
    """A build without isolation may lack the wheels. CMake then looks for a toolkit."""
    versions = {d.name: d.version for d in [*importlib.metadata.distributions()][::-1]}
    if _wants_wheels() and all(versions.get(n, "").startswith(f"{_VERSION}.") for n in _WHEELS):
        nvcc = importlib.metadata.distribution("nvidia-cuda-nvcc")
        root = Path(str(nvcc.locate_file("nvidia/cu13")))
        os.environ["CUDACXX"] = str(root / "bin/nvcc")
        os.environ["CUDAFLAGS"] = f'-L"{root / "lib"}" {os.environ.get("CUDAFLAGS", "")}'
        os.environ["JAXSPARSE_CUDA"] = "ON"
