"""Checks and times jaxsparse on this machine's GPU, and writes report.md. It needs no network.

Each stage stops after ten minutes. Stages may run apart: `build` comes first if it has not run,
and the report gathers the logs of all that have.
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
DOCTOR = ["-m", "jaxsparse", "doctor", "--gpu"]
SETTINGS = {
    "JAXSPARSE_TEST_DEVICE": "gpu",
    "JAXSPARSE_BACKEND": "native",
    "JAXSPARSE_CUDA": "ON",
    "JAX_PLATFORMS": "cuda,cpu",
    "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
    "PYTHONUNBUFFERED": "1",
}
OWN_SETTINGS = {
    "graphs": {"XLA_FLAGS": "--xla_gpu_graph_min_graph_size=1"},  # Captures even a single call.
    "memcheck": {"XLA_PYTHON_CLIENT_ALLOCATOR": "platform"},  # A pool would hide overruns.
    "cpu": {"JAXSPARSE_TEST_DEVICE": "cpu", "JAX_PLATFORMS": "cpu"},
    "example": {"PYTHONWARNINGS": "error:jaxsparse's CUDA kernels"},  # No falling back.
}


def stages(out):
    """Returns each stage's arguments to Python, in order."""
    pytest = ["-m", "pytest", "-q", "-rsfE"]
    if importlib.util.find_spec("xdist"):
        pytest += ["-n", "auto", "--maxprocesses", "8"]
    pip = ["-m", "pip", "install", "--no-deps", "--upgrade", "--target", str(SITE), "."]
    if all(map(importlib.util.find_spec, ("scikit_build_core", "pybind11"))):
        pip += ["--no-build-isolation", "--no-index"]
    benchmark = ["-m", "benchmarks.gpu", "--out", str(out), "--only"]
    return {
        "build": pip,
        "doctor": DOCTOR,
        "graphs": DOCTOR,
        "kernels": [*pytest, "tests/kernels", "tests/cuda"],
        "ops": [*pytest, "tests/tensor", "tests/ops", "tests/test_reference.py"],
        "models": [
            *pytest,
            "tests/nn",
            "tests/models",
        ],
        "training": [*pytest, "tests/train/test_step.py", "tests/train/test_loop.py"],
        "cpu": pytest,
        "memcheck": DOCTOR,
        "racecheck": DOCTOR,
        "synccheck": DOCTOR,
        "example": ["examples/train_spvcnn.py", "--platform", "gpu"],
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
    environment = {
        **os.environ,
        **SETTINGS,
        **OWN_SETTINGS.get(name, {}),
        "PYTHONPATH": os.pathsep.join([str(ROOT), str(SITE), os.environ.get("PYTHONPATH", "")]),
        "JAXSPARSE_CUDA_ARCHITECTURES": ",".join({str(gpu.architecture) for gpu in found}),
    }
    process = subprocess.Popen(
        command, cwd=ROOT, env=environment, stdout=log, stderr=log, start_new_session=True
    )
    try:
        if process.wait(LIMIT):
            return "FAILED"
        missed = Path(log.name).read_bytes().count(b"MISSES")
        return f"passed, but missed {missed} speed targets" if missed else "passed"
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
    first = [] if any(SITE.glob("_jaxsparse_cuda*")) else ["build"]
    for name in dict.fromkeys([*first, *(args.stages or known)]):
        start, date = time.monotonic(), time.strftime("%Y-%m-%d %H:%M")
        with open(out / f"{name}.log", "wb", buffering=0) as log:
            verdict = (
                f"{run(name, known[name], found, log)} ({time.monotonic() - start:.0f} s, {date})"
            )
            log.write(f"\n{verdict}\n".encode())
        print(f"{name}: {verdict}", flush=True)
        write_report(out, found)
        failed |= verdict.startswith("FAILED")
        if failed and name == "build":
            break
    print(f"The report is {out / 'report.md'}")
    sys.exit(int(failed))


if __name__ == "__main__":
    main()
