import jax
import numpy as np
from jax.sharding import PartitionSpec as P
from scipy.spatial import KDTree

import jaxsparse as js
from tests.helpers import assert_close, line, mesh_of, random_field


def test_matches_a_tree_over_several_blocks_on_each_device(rng):
    shards = [(random_field(rng, 4000), random_field(rng, 700)) for _ in range(2)]

    @jax.jit
    @jax.shard_map(mesh=mesh_of(2), in_specs=P("data"), out_specs=P("data"))
    def search(pair):
        return js.expand_shard(js.knn(*js.squeeze_shard(pair), 5))

    found = jax.device_get(search(jax.tree.map(lambda *leaves: np.stack(leaves), *shards)))
    for (x, queries), index, distance in zip(jax.device_get(shards), *found, strict=True):
        for sample in range(2):
            rows, asking = np.flatnonzero(x.batch == sample), queries.batch == sample
            expected, nearest = KDTree(x.positions[rows]).query(queries.positions[asking], 5)
            np.testing.assert_array_equal(index[asking], rows[nearest])
            assert_close(distance[asking], expected)
        assert (index[~queries.mask] == -1).all()
        assert np.isposinf(distance[~queries.mask]).all()


def test_far_voxels_ties_and_too_few_neighbours():
    far = 2**29
    index, distance = js.knn(line([far + 2, far, far - 3], [0] * 3, 2), line([far + 1], [0], 2), 4)
    assert (index.tolist(), distance.tolist()) == ([[0, 1, 2, -1]], [[2, 2, 8, np.inf]])


def test_the_gradient_is_a_unit_vector_or_zero():
    def total(places, wanted):
        x = js.TensorField(np.ones((3, 1)), places, [0, 0, -1], 1)
        return js.knn(x, js.TensorField(np.ones((1, 1)), wanted, [0], 1), 2)[1].sum()

    places = np.float32([[5000, 0], [5003, 4], [np.nan, 0]])
    by_places, by_wanted = jax.jit(jax.grad(total, (0, 1)))(places, places[:1])
    assert_close(by_places, [[0, 0], [0.6, 0.8], [0, 0]])
    assert_close(by_wanted, [[-0.6, -0.8]])
