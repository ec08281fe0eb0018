"""Checks and times jaxsparse on this machine's GPU, and writes report.md. It needs no network.

Each stage stops after ten minutes. Stages may run apart, once `build` has: the report gathers the
logs of all that have run.
"""

import argparse
import importlib.util
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

from jaxsparse import gpus

ROOT = Path(__file__).parent.parent
SITE = ROOT / "build/gpu-site"
LIMIT = 590
DOCTOR = ["-m", "jaxsparse", "doctor"]
ON_GPU = {"JAXSPARSE_TEST_DEVICE": "gpu", "JAX_PLATFORMS": "cuda,cpu"}


def stages(out):
    """Returns each stage's arguments to Python, in order."""
    pytest = ["-m", "pytest", "-q"]
    if importlib.util.find_spec("xdist"):
        pytest += ["-n", "auto", "--maxprocesses", "8"]
    pip = ["-m", "pip", "install", "--no-deps", "--upgrade", "--target", str(SITE), "."]
    if all(map(importlib.util.find_spec, ("scikit_build_core", "pybind11"))):
        pip += ["--no-build-isolation", "--no-index"]
    benchmark = ["-m", "benchmarks.gpu", "--out", str(out), "--only"]
    return {
        "build": pip,
        "doctor": DOCTOR,
        "kernels": [*pytest, "tests/kernels", "tests/cuda"],
        "ops": [*pytest, "tests/tensor", "tests/ops", "tests/test_reference.py"],
        "models": [*pytest, "tests/nn", "tests/models", "tests/train/test_step.py"],
        "memcheck": DOCTOR,
        "racecheck": DOCTOR,
        "example": ["examples/train_spvcnn.py", "--platform", "gpu", "--batch-size", "8"],
        "bandwidth": [*benchmark, "bandwidth"],
        "layers": [*benchmark, "layers"],
        "networks": [*benchmark, "networks"],
    }


def run(name, arguments, found, log):
    """Runs a stage, and returns how it ended."""
    command = [sys.executable, *arguments]
    if name.endswith("check"):
        if not shutil.which("compute-sanitizer"):
            return "skipped: compute-sanitizer is not installed"
        ours = ["--kernel-name", "kns=jaxsparse", "--report-api-errors", "no"]
        command = ["compute-sanitizer", "--tool", name, "--error-exitcode", "1", *ours, *command]
    environment = (
        os.environ
        | ON_GPU
        | {
            "PYTHONPATH": os.pathsep.join([str(ROOT), str(SITE), os.environ.get("PYTHONPATH", "")]),
            "PYTHONUNBUFFERED": "1",
            "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
            "JAXSPARSE_CUDA": "ON",
            "JAXSPARSE_CUDA_ARCHITECTURES": ",".join({str(gpu.architecture) for gpu in found}),
        }
    )
    process = subprocess.Popen(
        command, cwd=ROOT, env=environment, stdout=log, stderr=log, start_new_session=True
    )
    try:
        return "FAILED" if process.wait(LIMIT) else "passed"
    except subprocess.TimeoutExpired:
        return "FAILED: it ran out of time"
    finally:
        if process.poll() is None:
            os.killpg(process.pid, signal.SIGKILL)


def write_report(out, found):
    lines = ["# jaxsparse on a GPU", ""]
    lines += [f"- {gpu.name}, sm_{gpu.architecture}, driver {gpu.driver}" for gpu in found]
    for name in stages(out):
        log = out / f"{name}.log"
        *output, verdict = (log.exists() and log.read_text().splitlines()) or ["not run"]
        lines += ["", f"## {name}: {verdict}", "", *(f"    {line}" for line in output[-70:])]
    (out / "report.md").write_text("\n".join(lines) + "\n")


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.gpu_check", description=__doc__)
    parser.add_argument("stages", nargs="*", help=f"default: {' '.join(stages(ROOT))}")
    parser.add_argument("--out", type=Path, default=ROOT / "build/gpu-check")
    args = parser.parse_args()
    out = args.out.resolve()
    known = stages(out)
    if unknown := [name for name in args.stages if name not in known]:
        parser.error(f"there is no stage {unknown[0]!r}; choose from {', '.join(known)}")
    if not (found := gpus.find()):
        sys.exit("error: nvidia-smi finds no GPU. `make test-cuda` checks the kernels without one.")

    out.mkdir(parents=True, exist_ok=True)
    failed = False
    for name in args.stages or known:
        start = time.monotonic()
        with open(out / f"{name}.log", "wb", buffering=0) as log:
            verdict = f"{run(name, known[name], found, log)} ({time.monotonic() - start:.0f} s)"
            log.write(f"\n{verdict}\n".encode())
        print(f"{name}: {verdict}", flush=True)
        write_report(out, found)
        failed |= verdict.startswith("FAILED")
        if failed and name == "build":
            break
    print(f"The report is {out / 'report.md'}")
    sys.exit(failed)


if __name__ == "__main__":
    main()
