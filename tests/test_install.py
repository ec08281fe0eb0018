"""A plain install into a new environment. A newer Python gets a newer jaxlib than the build's."""

import os
import subprocess
import sys

import pytest

from tests.helpers import ROOT

CONV = """
import sys, numpy as np, jaxsparse as js
x = js.SparseTensor([[1.0], [10.0]], [[0, 0, 0, 0], [0, 1, 0, 0]])
print(js.conv(x, np.ones((3, 3, 3, 1, 1))).feats[:, 0].tolist(), js.__file__.startswith(sys.prefix))
"""


@pytest.mark.slow
def test_pip_install_with_no_cuda_and_no_extra(tmp_path):
    def run(*command, cwd=tmp_path):
        environment = {k: v for k, v in os.environ.items() if k != "PYTHONPATH"}
        environment |= {"JAXSPARSE_CUDA": "OFF", "JAXSPARSE_BACKEND": "native"}
        result = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)
        assert result.returncode == 0, result.stdout + result.stderr
        return result.stdout

    run(os.environ.get("JAXSPARSE_TEST_PYTHON") or sys.executable, "-m", "venv", tmp_path / "env")
    python = tmp_path / "env/bin/python"
    run(python, "-m", "pip", "install", "--no-compile", ROOT)
    assert run(python, "-c", CONV).strip() == "[11.0, 11.0] True"

    run(python, "-m", "pip", "install", "--no-compile", "pytest")
    chosen = "two_clouds_through_one_network or no_feature_rows or incompatible_library"
    run(python, "-m", "pytest", "tests/test_pitfalls.py", "-k", chosen, cwd=ROOT)
