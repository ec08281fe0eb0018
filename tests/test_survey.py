"""A surveyor's first day: train on five real tiles, kill the run, resume, and label the sixth."""

import signal

import laspy
import numpy as np
import pytest

from jaxsparse.train.runs import checkpoints
from tests.train.runs import finish, losses, records, start, wait_for_step

EXAMPLE = "examples/train_minkunet.py"


@pytest.mark.slow
def test_train_kill_resume_and_label(airborne, tmp_path):
    run, out, cache = tmp_path / "run", tmp_path / "labelled", tmp_path / "cache"
    flags = "--voxel-size 1 --width 0.125 --batch-size 2 --steps 60 --save-every 20"
    training = start(EXAMPLE, "--data", airborne, "--out", run, *flags.split(), cache=cache)
    wait_for_step(training, run, 25)
    training.kill()
    finish(training, -signal.SIGKILL)
    before, saved = losses(run), checkpoints.steps(run)[-1]
    assert saved < len(before) < 60

    output = finish(start(EXAMPLE, "--out", run, "--resume", cache=cache))
    assert f"Resuming after step {saved}" in output
    assert losses(run)[: len(before)] == before
    assert len(losses(run)) == 60

    sixth = max(airborne.glob("*.laz"))
    finish(start("-m", "jaxsparse", "predict", run, sixth, "--out", out, cache=cache))
    old, new = laspy.read(sixth), laspy.read(out / sixth.name)
    for name in set(old.point_format.dimension_names) - {"classification"}:
        np.testing.assert_array_equal(new[name], old[name])
    truth = np.asarray(old.classification)
    accuracy = np.mean(new.classification == truth)
    assert accuracy == records(run)[-1]["accuracy"]
    assert accuracy > np.bincount(truth).max() / len(truth) + 0.1
