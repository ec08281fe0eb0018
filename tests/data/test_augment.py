import numpy as np

from jaxsparse.data import Augmentation, PointCloud
from jaxsparse.data.augment import random_column


def test_stretch_shift_and_jitter_keep_to_their_ranges(rng):
    cloud, still = PointCloud([[1, 1, 1], [-1, -1, -1]]), {"rotation": 0, "scale": (1, 1)}
    for option, together in (("stretch", -1), ("shift", 1), ("jitter", 0)):
        change = Augmentation(**still, **{option: 0.1})
        moves = np.array([change(cloud, rng).xyz - cloud.xyz for _ in range(300)])
        assert 0.09 < np.abs(moves).max() <= 0.1
        correlations = np.corrcoef([moves[:, 0, 0], moves[:, 1, 0], moves[:, 0, 1]])[0, 1:]
        np.testing.assert_allclose(correlations, [together, 0], atol=0.2)


def test_a_column_is_full_even_at_the_edge_and_reaches_every_point(rng):
    cloud = PointCloud(np.argwhere(np.ones((10, 10, 2))), labels=np.arange(200))
    columns = [random_column(cloud, 4.5, rng) for _ in range(200)]
    assert {len(column) for column in columns} == {50}
    assert len(np.unique([column.labels for column in columns])) == 200
    assert len(random_column(cloud, 99, rng)) == 200
