"""Which builds get nvcc from NVIDIA's wheels. `make wheel` builds with it."""

import runpy
import shutil

import pytest

from tests.helpers import ROOT
from tests.test_gpus import H100, nvidia_smi  # noqa: F401


@pytest.mark.parametrize(
    ("gpu", "toolkit", "variables", "fetched"),
    [
        (H100, False, {}, True),
        (H100, True, {}, True),
        (H100, False, {"JAXSPARSE_CUDA": "off"}, False),
        (H100, True, {"CUDACXX": "nvcc"}, False),
        ("570.1, 9.0, An older driver", True, {}, False),
        ("580.1, 7.0, An older GPU", True, {"JAXSPARSE_CUDA": "ON"}, False),
        ("", False, {}, False),
        ("", False, {"JAXSPARSE_CUDA": "ON"}, True),
        ("", True, {"JAXSPARSE_CUDA": "ON"}, False),
        ("", True, {"JAXSPARSE_CUDA": "WHEELS"}, True),
    ],
)
def test_the_compiler(nvidia_smi, monkeypatch, gpu, toolkit, variables, fetched):  # noqa: F811
    nvidia_smi(gpu)
    for name in ("JAXSPARSE_CUDA", "CUDACXX"):
        monkeypatch.delenv(name, raising=False)
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    backend = runpy.run_path(str(ROOT / "xla_ffi/build_backend.py"))
    monkeypatch.setattr(shutil, "which", lambda name: name if toolkit else None)
    assert ("nvidia-cuda-nvcc==13.0.*" in backend["_compiler_requirements"]()) == fetched
