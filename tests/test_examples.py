"""The examples, run as a user runs them."""

import json
import runpy

import numpy as np
import pytest

from tests.data.files import write_archive, write_scene
from tests.devices import QUICK
from tests.helpers import ROOT, run_python


def example(name, folder, flags, *more, **options):
    script = ROOT / f"examples/train_{name}.py"
    environment = {"XDG_CACHE_HOME": str(folder / "cache"), "JAXSPARSE_BACKEND": "native"}
    return run_python(script, *flags.split(), *more, cwd=folder, **environment, **options)


def records(folder):
    (file,) = folder.glob("runs/*/metrics.jsonl")
    *steps, scores = map(json.loads, file.read_text().splitlines())
    return [step["loss"] for step in steps], scores


@pytest.mark.parametrize(
    ("name", "flags", "message"),
    [
        ("spvcnn", "--data nowhere", "nowhere does not exist"),
        ("minkunet", "--data .", "holds 0 point cloud files"),
        ("classifier", "--width -1", "width must"),
        ("second", "--steps 0", "steps must"),
    ],
)
def test_bad_flags_get_one_line(tmp_path, name, flags, message):
    result = example(name, tmp_path, flags, check=False)
    assert result.returncode == 1
    assert message in result.stderr
    assert "Traceback" not in result.stderr


@pytest.mark.wheel
def test_the_main_job_from_the_wheel(tmp_path):
    modules = "import jaxsparse, _jaxsparse_cuda as cuda; print(jaxsparse.__file__, cuda.__file__)"
    assert run_python("-c", modules, cwd=tmp_path).stdout.count("site-packages") == 2
    assert "All CPU kernels agree" in run_python("-m", "jaxsparse", "doctor", cwd=tmp_path).stdout
    output = example("spvcnn", tmp_path, "--devices 8").stdout
    assert all(words in output for words in ("8 CPU devices", "ground", "person", "mIoU"))
    assert any((tmp_path / "cache/jaxsparse").iterdir())
    losses, scores = records(tmp_path)
    assert losses[-1] < losses[0] / 2
    assert min(scores["iou"].values()) > 0.4


@pytest.mark.slow
def test_the_published_size_takes_steps_on_real_scans(tmp_path, semantickitti):
    for sequence in ("00", "01", "08"):  # One scan of each.
        for file in (semantickitti / "sequences" / sequence).glob("*/000000.*"):
            (link := tmp_path / "kitti" / file.relative_to(semantickitti)).parent.mkdir(
                parents=True
            )
            link.symlink_to(file)
    flags = "--devices 2 --recipe paper --batch-size 2 --steps 2 --dtype bfloat16 --data kitti"
    example("spvcnn", tmp_path, flags, "--max-points", "20000", "--eval-every", "2")
    losses, _ = records(tmp_path)
    assert len(losses) == 2
    assert np.isfinite(losses).all()


@pytest.mark.slow
def test_minkunet_learns_scannets_layout(tmp_path):
    for room in range(3):
        write_scene(tmp_path, f"scene000{room}_00")
    example("minkunet", tmp_path, "--devices 2 --steps 100 --width 0.125 --data .", **QUICK)
    _, scores = records(tmp_path)
    assert (scores["accuracy"], scores["iou"]["otherfurniture"]) == (1, 1)


@pytest.mark.slow
def test_splat_fcnn_learns_modelnets_archives(tmp_path):
    for split in ("train", "test"):
        write_archive(tmp_path / f"ply_data_{split}0.h5", [0, 1, 2], points=256)
    flags = "--devices 2 --steps 60 --width 0.125 --model splat --data ."
    example("classifier", tmp_path, flags, **QUICK)
    assert records(tmp_path)[1]["accuracy"] == 1


@pytest.mark.slow
def test_seconds_backbone_learns(tmp_path):
    example("second", tmp_path, "--devices 2 --batch-size 2 --steps 60 --voxel-size 0.4", **QUICK)
    _, scores = records(tmp_path)
    assert min(scores["iou"][name] for name in ("ground", "building", "car")) > 0.3


@pytest.mark.slow
def test_the_detector_finds_cars(tmp_path):
    example("detector", tmp_path, "--devices 2 --steps 80", **QUICK)
    assert records(tmp_path)[1]["ap"] > 0.7


def test_average_precision_matches_each_car_once_over_all_scans():
    report = runpy.run_path(str(ROOT / "examples/train_detector.py"))["Precision"]()
    cars = np.array([[0, 0], [10, 0], [20, 0]])
    report.add(cars, np.array([0.7, 0.9, 0.6]), np.array([[0.1, 0], [0, 0.5], [11.1, 0]]))
    report.add(cars[:1], np.array([0.5, 0.8]), np.array([[0, 0.9], [5, 5]]))
    # By score: a hit, three misses, and a hit.
    assert report.record() == pytest.approx({"ap": (1 + 2 / 5) / 4, "recall": 0.5, "error": 0.7})


@pytest.mark.slow
def test_completed_shapes_overlap_better_than_their_halves(tmp_path):
    example("completion", tmp_path, "--devices 2 --steps 100 --voxel-size 0.125", **QUICK)
    _, scores = records(tmp_path)
    assert scores["output_iou"] > scores["input_iou"] + 0.1


@pytest.mark.slow
def test_weak_scene_flow_beats_both_baselines_and_finds_the_foreground(tmp_path):
    flags = "--devices 2 --weak --steps 120 --max-points 1024"
    example("scene_flow", tmp_path, flags, **QUICK)
    _, scores = records(tmp_path)
    assert scores["epe3d"] < min(scores["zero_epe3d"], scores["nearest_epe3d"])
    assert scores["foreground_iou"] > 0.5  # A rigid fit beats them even before training.
