"""Installs into new environments, with the oldest and with the newest dependencies."""

import json
import os
import shutil
import subprocess
import sys
import tomllib

import jax
import pytest

from tests.helpers import ROOT

REQUIRED = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
OLDEST = dict(requirement.split(",")[0].split(">=") for requirement in REQUIRED)
# What depends most on JAX and Flax: each kernel once, transforms, and the loop. The GitHub
# workflow runs all of `make test` on both ends.
CORE = (
    *(f"kernels/test_{name}.py" for name in ("selftest", "transforms")),
    "tensor/test_row_wise.py",
    *(f"nn/test_{name}.py" for name in ("batch_norm", "freezing")),
    *(f"train/test_{name}.py" for name in ("format_1", "losses", "update")),
    "test_public_api.py",
)
HIDE_NVCC = "-DCMAKE_DISABLE_FIND_PACKAGE_CUDAToolkit=ON -DCMAKE_CUDA_COMPILER=NOTFOUND"
FACTS = """
import importlib.resources, importlib.util, json, sys, jax, jaxsparse
print(json.dumps({
    "installed": jaxsparse.__file__.startswith(sys.prefix),
    "typed": importlib.resources.files("jaxsparse").joinpath("py.typed").is_file(),
    "cuda": importlib.util.find_spec("_jaxsparse_cuda") is not None,
    "jax": jax.__version__,
}))
"""


def run(*command, cwd, **variables):
    unwanted = "PYTHONPATH", "JAXSPARSE_CUDA", "JAXSPARSE_BACKEND"
    environment = {name: value for name, value in os.environ.items() if name not in unwanted}
    environment |= variables
    result = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def interpreter(versions):
    if versions == "oldest":
        return sys.executable
    if chosen := os.environ.get("JAXSPARSE_TEST_PYTHON"):
        return chosen
    if sys.version_info < (3, 12):
        pytest.skip("the newest jax needs a newer Python: name one in JAXSPARSE_TEST_PYTHON")
    return sys.executable


def install(folder, source, versions, nvcc=False):
    """Returns the Python of a new environment that has the package, with no extra."""
    run(interpreter(versions), "-m", "venv", "env", cwd=folder)
    python = folder / "env/bin/python"
    build = {"JAXSPARSE_CUDA": "WHEELS"} if nvcc else {"CMAKE_ARGS": HIDE_NVCC}
    if source == "wheel":
        run(sys.executable, "-m", "build", "--sdist", "--outdir", folder, ROOT, cwd=folder)
        sdist = next(folder.glob("*.tar.gz"))
        run(python, "-m", "pip", "wheel", "--no-deps", "--no-cache-dir", sdist, cwd=folder, **build)
        package = next(folder.glob("*.whl"))
    else:
        package = f"git+{ROOT.as_uri()}"  # The last commit.
    pins = [f"{name}=={version}.*" for name, version in OLDEST.items() if versions == "oldest"]
    run(python, "-m", "pip", "install", package, *pins, cwd=folder, **build)

    facts = json.loads(run(python, "-c", FACTS, cwd=folder))
    assert (facts.pop("jax") == OLDEST["jax"]) == (versions == "oldest")
    assert facts == {"installed": True, "typed": True, "cuda": nvcc}
    print(run(folder / "env/bin/jaxsparse", "doctor", cwd=folder))
    return python


def main_job(python, folder):
    """Returns its losses."""
    script = shutil.copy(ROOT / "examples/train_spvcnn.py", folder)
    flags = "--devices", "8", "--out", "run"
    print(run(python, script, *flags, cwd=folder, XDG_CACHE_HOME=str(folder)))
    records = map(json.loads, (folder / "run/metrics.jsonl").read_text().splitlines())
    return [record["loss"] for record in records if "loss" in record]


@pytest.mark.slow
def test_the_core_on_a_jax_that_make_test_has_not_used(tmp_path):
    versions = "newest" if jax.__version__ == OLDEST["jax"] else "oldest"
    python = install(tmp_path, "wheel", versions)
    run(python, "-m", "pip", "install", "pytest", "pytest-xdist", cwd=tmp_path)
    # One instruction set will do. The self-test has the portable kernels.
    options = "-n", "2", "-p", "no:cacheprovider", "-k", "not avx and not neon and not portable"
    run(python, "-m", "pytest", *options, *(f"tests/{name}" for name in CORE), cwd=ROOT)


@pytest.mark.installs
@pytest.mark.parametrize("nvcc", [False, True], ids=["no_nvcc", "nvcc"])
@pytest.mark.parametrize("versions", ["oldest", "newest"])
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_doctor_and_the_main_job_run(tmp_path, source, versions, nvcc):
    losses = main_job(install(tmp_path, source, versions, nvcc), tmp_path)
    assert losses[-1] < losses[0] / 2
