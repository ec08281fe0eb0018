import numpy as np

from jaxsparse.data import Augmentation, PointCloud, SimulatedStreets
from jaxsparse.data.simulated.lidar import Lidar


def test_rays_stop_at_the_nearest_surface(rng):
    lidar = Lidar(np.radians(np.linspace(-30, 10, 40)), 720, reach=30)
    lidar.plane(0, -2, (0, 0))
    lidar.box(1, (10, 0, 0), (4, 2, 8), yaw=np.pi / 2)
    lidar.box(3, (20, 0, 0), (1, 1, 1))  # Hidden behind the first.
    lidar.cylinder(2, (0, -5, 0), (2, 2, 8))
    xyz, labels = lidar.returns(0, rng)
    assert set(labels) == {0, 1, 2}
    np.testing.assert_allclose(xyz[labels == 0, 2], -2)
    np.testing.assert_allclose(xyz[labels == 1, 0], 9)
    assert 1.9 < xyz[labels == 1, 1].max() <= 2
    np.testing.assert_allclose(np.hypot(*(xyz[labels == 2, :2] - [0, -5]).T), 1)


def test_scenes_repeat_and_splits_differ():
    first = SimulatedStreets("train")[3]
    expected = first.xyz.copy()
    first.xyz[:] = 0
    np.testing.assert_array_equal(SimulatedStreets("train")[3].xyz, expected)
    assert not np.array_equal(SimulatedStreets("val")[3].xyz, expected)


def test_every_class_occurs_and_the_feature_tells_none():
    scans = list(SimulatedStreets("val", scans=16))
    labels, feature = (
        np.concatenate([getattr(s, n) for s in scans]) for n in ("labels", "features")
    )
    for label in range(len(SimulatedStreets.class_names)):
        assert (labels == label).sum() > 500
        assert abs(feature[labels == label].mean() - 0.5) < 0.04


def test_augmentation_turns_about_z_and_scales(rng):
    cloud, sides = PointCloud(np.eye(3), [1, 2, 3], [4, 5, 6]), set()
    for _ in range(20):
        moved = Augmentation(mirror=True)(cloud, rng)
        scale = moved.xyz[2, 2]
        assert 0.95 <= scale <= 1.05
        np.testing.assert_allclose(moved.xyz @ moved.xyz.T, scale**2 * np.eye(3), atol=1e-12)
        assert moved.labels.tolist() == [4, 5, 6]
        sides.add(np.linalg.det(moved.xyz) > 0)
    assert sides == {True, False}
