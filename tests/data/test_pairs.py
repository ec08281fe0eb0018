import numpy as np
import pytest
from scipy.spatial import KDTree

import jaxsparse as js
from jaxsparse.data import PairFolder, SemanticKITTIPairs, SimulatedPairs
from tests.flow_oracle import apply, random_motion
from tests.helpers import assert_close


def gap(pair, flow, rows):
    """The median distance from moved source points to the target."""
    return np.median(KDTree(pair.target.xyz).query((pair.source.xyz + flow)[rows])[0])


def test_simulated_flow_lands_on_the_target():
    pair = SimulatedPairs("val", beams=64, columns=720)[1]
    xyz, ego = pair.source.xyz, apply(pair.ego, pair.source.xyz) - pair.source.xyz
    moving, raised = np.abs(pair.flow - ego).max(axis=1) > 1e-6, xyz[:, 1] > -1
    assert moving.sum() > 50
    assert (pair.source.labels[moving] == 1).all()
    assert -2.2 < np.median(xyz[~raised, 1]) < -1.3
    for rows, wrong in (moving, ego), (raised & ~moving, -ego):
        exact, off = (
            np.mean(KDTree(pair.target.xyz).query((xyz + flow)[rows])[0] < 0.15)
            for flow in (pair.flow, wrong)
        )
        assert exact > max(0.8, off + 0.1)
    assert not np.allclose(SimulatedPairs("train")[1].ego, pair.ego)


@pytest.fixture
def arrays(rng):
    return {
        "pc1": rng.normal(size=(6, 3)),
        "pc2": rng.normal(size=(4, 3)),
        "sem_label_s": np.array([0, 39, 40, 99, 252, 1]),
        "pose_s": random_motion(rng),
        "pose_t": random_motion(rng),
    }


def test_a_folder_of_pairs(tmp_path, arrays):
    np.savez(tmp_path / "a.npz", **arrays, note=np.array([{}]))
    with pytest.raises(js.SparseError, match="each need one"):
        PairFolder(tmp_path, "train")
    np.savez(tmp_path / "b.npz", **arrays, flow=np.ones((6, 3)))
    (pair,), (other,) = PairFolder(tmp_path, "train"), PairFolder(tmp_path, "val")
    assert pair.source.labels.tolist() == [-1, 1, 0, 0, 1, 1]
    ends = (pair.source.xyz + pair.flow)[2:4]
    assert_close(apply(arrays["pose_t"], ends), apply(arrays["pose_s"], arrays["pc1"][2:4]))
    assert np.isnan(pair.flow[[0, 1, 4, 5]]).all()
    assert (other.flow == 1).all()
    (tmp_path / "val").mkdir()
    (tmp_path / "a.npz").rename(tmp_path / "val/a.npz")
    assert [file.name for file in PairFolder(tmp_path, "val").files] == ["a.npz"]
    with pytest.raises(js.SparseError, match=r"train has no \.npz"):
        PairFolder(tmp_path, "train")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"pc2": None}, "no array pc2"),
        ({"pose_t": None}, "no array pose_t"),
        ({"pc1": np.array([{}])}, "plain arrays"),
        ({"pc2": np.zeros((3, 4))}, r"pc2 must be numbers \[N, 3\]"),
        ({"flow": np.zeros((4, 3))}, r"flow must be numbers \[6, 3\]"),
        ({"pc2": np.full((4, 3), np.nan)}, "not finite"),
        ({"pose_s": np.zeros((4, 4))}, "not a rigid motion"),
        (None, "whole archive"),
    ],
)
def test_a_bad_file_is_named(tmp_path, arrays, change, message):
    (tmp_path / "train").mkdir()
    file = tmp_path / "train/bad.npz"
    np.savez(file, **{k: v for k, v in (arrays | (change or {})).items() if v is not None})
    if change is None:
        file.write_bytes(file.read_bytes()[:200])
    with pytest.raises(js.SparseError, match=rf"bad\.npz: .*{message}"):
        PairFolder(tmp_path, "train")[0]


def test_kitti_pairs_follow_the_poses_and_the_calibration(tmp_path, rng):
    folder, world, to_camera = tmp_path / "00", rng.normal(size=(5, 3)), random_motion(rng, 1)
    poses, scans = [random_motion(rng) for _ in range(5)], {}
    for name in "velodyne", "labels":
        (folder / name).mkdir(parents=True)
    for frame in 0, 2, 3:
        scans[frame] = apply(np.linalg.inv(poses[frame] @ to_camera), world)
        np.c_[scans[frame], np.ones(5)].astype("<f4").tofile(folder / f"velodyne/{frame:06}.bin")
        np.array([40, 10, 0, 50, 252 + 2**16], "<u4").tofile(folder / f"labels/{frame:06}.label")
    with pytest.raises(js.SparseError, match=r"calib\.txt, which is missing"):
        SemanticKITTIPairs(tmp_path, "train")
    (folder / "calib.txt").write_text("P0: 1\nTr: " + " ".join(map(str, to_camera[:3].ravel())))
    np.savetxt(folder / "poses.txt", [pose[:3].ravel() for pose in poses])

    (pair,) = SemanticKITTIPairs(tmp_path, "train")
    assert_close(pair.source.xyz, scans[2][:, [1, 2, 0]])
    assert_close(pair.flow[:4], (scans[3] - scans[2])[:4, [1, 2, 0]])
    assert_close(apply(pair.ego, pair.source.xyz), pair.target.xyz)
    assert np.isnan(pair.flow[4]).all()
    assert pair.target.labels.tolist() == [0, 1, -1, 0, 1]

    np.savetxt(folder / "poses.txt", [pose[:3].ravel() for pose in poses[:3]])
    with pytest.raises(js.SparseError, match=r"no pose for .*000003"):
        SemanticKITTIPairs(tmp_path, "train")
    (folder / "poses.txt").write_text("1 2 x")
    with pytest.raises(js.SparseError, match=r"poses\.txt: line 1 must be 12 numbers"):
        SemanticKITTIPairs(tmp_path, "train")


def test_real_flow_lands_on_the_next_scan(semantickitti):
    pair = SemanticKITTIPairs(semantickitti, "val")[0]
    rows = np.flatnonzero(np.isfinite(pair.flow[:, 0]) & (pair.source.xyz[:, 1] > -1.4))[::20]
    assert pair.flow[rows, 2].mean() < -0.5  # The car drives along z.
    assert gap(pair, pair.flow, rows) < min(0.1, gap(pair, 0, rows) / 2)
