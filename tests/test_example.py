"""examples/train_spvcnn.py, run as a user runs it."""

import json

import numpy as np
import pytest

from tests.helpers import ROOT, run_python


def example(folder, flags, *more, **options):
    script = ROOT / "examples/train_spvcnn.py"
    environment = {"XDG_CACHE_HOME": str(folder / "cache"), "JAXSPARSE_BACKEND": "native"}
    return run_python(script, *flags.split(), *more, cwd=folder, **environment, **options)


def records(folder):
    (file,) = folder.glob("runs/*/metrics.jsonl")
    *steps, scores = map(json.loads, file.read_text().splitlines())
    return [step["loss"] for step in steps], scores


def test_a_few_steps_on_eight_devices(tmp_path):
    output = example(tmp_path, "--devices 8 --steps 6 --width 0.125 --voxel-size 0.5").stdout
    losses, scores = records(tmp_path)
    assert "8 CPU devices" in output
    assert all(name in output for name in ("ground", "person", "mIoU"))
    assert (len(losses), scores["step"]) == (6, 6)
    assert losses[-1] < losses[0]
    assert any((tmp_path / "cache/jaxsparse").iterdir())


@pytest.mark.parametrize(
    ("flags", "message"),
    [("--data nowhere", "nowhere does not exist"), ("--steps 0", "steps must")],
)
def test_bad_flags_get_one_line(tmp_path, flags, message):
    result = example(tmp_path, flags, check=False)
    assert result.returncode == 1
    assert message in result.stderr
    assert "Traceback" not in result.stderr


@pytest.mark.slow
def test_the_main_job(tmp_path):
    example(tmp_path, "--devices 8")
    losses, scores = records(tmp_path)
    assert losses[-1] < losses[0] / 2
    assert min(scores["iou"].values()) > 0.4


@pytest.mark.slow
def test_the_published_size_takes_steps_on_real_scans(tmp_path, semantickitti):
    example(
        tmp_path,
        "--devices 2 --recipe paper --batch-size 2 --steps 2 --dtype bfloat16 --data",
        semantickitti,
    )
    losses, _ = records(tmp_path)
    assert len(losses) == 2
    assert np.isfinite(losses).all()
