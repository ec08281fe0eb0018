"""What the check runs, in the order of its importance."""

import dataclasses
import enum
import importlib.util
import os
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from jaxsparse.gpus import Gpu

ROOT = Path(__file__).parents[2]
SITE = ROOT / "build/gpu-site"
CORES = len(os.sched_getaffinity(0))


class Phase(enum.Enum):
    BUILD = "first, and the others need it"
    BACKGROUND = "from the start, on the cores that the others leave"
    CORRECTNESS = "side by side"
    TIMING = "alone"


@dataclasses.dataclass(frozen=True)
class Stage:
    name: str
    phase: Phase
    command: Sequence[str]
    environment: Mapping[str, str] = dataclasses.field(default_factory=dict)
    cores: int = 1


def stages(gpus: Sequence[Gpu], data: Path | None, scratch: Path) -> list[Stage]:
    """Returns every stage. `scratch` is a folder for the files that nobody needs afterwards."""
    common = {
        "JAXSPARSE_TEST_DEVICE": "gpu",
        "JAXSPARSE_BACKEND": "native",
        "JAXSPARSE_CUDA": "ON",
        "JAXSPARSE_CUDA_ARCHITECTURES": ",".join(sorted({str(gpu.architecture) for gpu in gpus})),
        "JAX_PLATFORMS": "cuda,cpu",
        "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
        "PYTHONUNBUFFERED": "1",
        "PYTHONPATH": os.pathsep.join([str(ROOT), str(SITE), os.environ.get("PYTHONPATH", "")]),
        "PYTHONWARNINGS": "error:jaxsparse's CUDA kernels",  # No falling back.
        "XDG_CACHE_HOME": str(scratch / "cache"),  # No pass from an earlier run.
    }
    scan = ["--data", str(data)] if data else []
    listed = [_build(), _rival(scan), *_correctness(scratch), *_timing(scan, scratch)]
    return [dataclasses.replace(s, environment={**common, **s.environment}) for s in listed]


def _build() -> Stage:
    pip = ["-m", "pip", "install", "--no-deps", "--no-compile", "--upgrade", "--target", str(SITE)]
    if all(map(importlib.util.find_spec, ("scikit_build_core", "pybind11"))):
        # The folder is kept, so that a second run compiles only what has changed.
        pip += ["--no-build-isolation", "--no-index", "--config-settings=build-dir=build/gpu-cmake"]
    command = [sys.executable, *pip, "--disable-pip-version-check", "."]
    return Stage("build", Phase.BUILD, command, {"CMAKE_BUILD_PARALLEL_LEVEL": str(CORES)})


def _rival(scan: list[str]) -> Stage:
    command = ["nice", "-n", "19", sys.executable, "-m", "benchmarks.gpu.triton_cache", *scan]
    unbuilt = {"JAX_PLATFORMS": "cpu", "JAXSPARSE_BACKEND": "portable"}
    return Stage("rival", Phase.BACKGROUND, command, unbuilt)


def _correctness(scratch: Path) -> list[Stage]:
    def stage(
        name: str, command: list[str], flags: str = "", cores: int = 1, **environment: str
    ) -> Stage:
        # Tuning would time XLA's kernels on a GPU that others use.
        flags = f"{os.environ.get('XLA_FLAGS', '')} --xla_gpu_autotune_level=0 {flags}".strip()
        environment |= {"XLA_FLAGS": flags, "OMP_NUM_THREADS": "1"}
        return Stage(name, Phase.CORRECTNESS, command, environment, cores)

    def tests(name: str, sixteenths: int, *paths: str, **environment: str) -> Stage:
        command = [sys.executable, "-m", "pytest", "-q", "-rfE", "--tb=short", "--durations=3"]
        command += ["-p", "no:cacheprovider", f"--basetemp={scratch / name}", "-k", "not portable"]
        workers = max(CORES * sixteenths // 16, 1) if importlib.util.find_spec("xdist") else 1
        if workers > 1:
            command += ["-n", str(workers), "--dist", "worksteal"]
        return stage(name, [*command, *paths], cores=workers, **environment)

    def sanitizer(tool: str, **environment: str) -> Stage:
        command = ["compute-sanitizer", "--tool", tool, "--error-exitcode", "1"]
        command += ["--kernel-name", "kns=jaxsparse", "--report-api-errors", "no"]
        command += ["--print-limit", "20", *doctor]
        flags = "--xla_gpu_enable_command_buffer="
        return stage(tool, command, flags, JAX_PLATFORMS="cuda", **environment)

    doctor = [sys.executable, "-m", "jaxsparse", "doctor", "--gpu"]
    example = [sys.executable, "examples/train_spvcnn.py", "--platform", "gpu", "--steps", "8"]
    example += ["--dtype", "bfloat16", "--out", str(scratch / "run")]
    # Of the tests that need the CUDA module, the others need the tools of `make cuda-compile`.
    with_the_module = ["-m", "not slow", "--ignore", "tests/cuda/test_compile.py"]
    with_the_module += ["--ignore", "tests/cuda/test_machine_code.py"]
    split = {"JAXSPARSE_TEST_TENSOR_CORES": "1"}
    return [
        stage("doctor", doctor),
        stage("first_use", [sys.executable, "-m", "tests.gpu_check.first_use"]),
        tests("kernels", 5, "tests/kernels", "tests/cuda", *with_the_module),
        sanitizer("memcheck", XLA_PYTHON_CLIENT_ALLOCATOR="platform"),  # A pool hides overruns.
        sanitizer("racecheck"),
        sanitizer("synccheck"),
        stage("graphs", doctor, "--xla_gpu_graph_min_graph_size=1", JAX_PLATFORMS="cuda"),
        tests("ops", 5, "tests/ops", "tests/test_reference.py", **split),
        tests("models", 5, "tests/models", "tests/nn", **split),
        tests("training", 1, "tests/train/test_step.py", **split),
        stage("example", example),
    ]


def _timing(scan: list[str], scratch: Path) -> list[Stage]:
    command = [sys.executable, "-m", "benchmarks.gpu", "--out", str(scratch), *scan, "--only"]
    groups = "networks", "layers", "bandwidth", "steps"
    return [Stage(group, Phase.TIMING, [*command, group]) for group in groups]
