import jax
import numpy as np
import pytest
from flax import nnx

import jaxsparse as js
from tests import flow_oracle as oracle
from tests.helpers import assert_close

SIZE, ROWS = 0.5, 260


@pytest.mark.parametrize(("weak", "count"), [(False, 8_073_729), (True, 8_078_149)])
def test_parameter_counts(weak, count):
    model = nnx.eval_shape(lambda: js.models.SceneFlow(weak=weak, rngs=nnx.Rngs(0)))
    assert sum(x.size for x in jax.tree.leaves(nnx.state(model, nnx.Param))) == count


@pytest.fixture(scope="module")
def loaded():
    """The model, compiled once, and the same weights in NumPy."""
    rng = np.random.default_rng(0)
    options = {"weak": True, "width": 1 / 16, "voxel_size": SIZE, "max_voxels": 100}
    model = oracle.seeded(lambda: js.models.SceneFlow(**options, rngs=nnx.Rngs(0)), rng)
    state = oracle.state_dict(rng, 4, 8)
    js.interop.load_minkowski(model, {"state_dict": state})
    graph, params = nnx.split(model)

    @jax.jit
    def run(params, *clouds):
        return nnx.merge(graph, params)(*(js.TensorField(*arrays, 3) for arrays in clouds))

    return model, lambda *clouds: jax.device_get(run(params, *clouds)), oracle.Network(state)


def field(rng, *clouds):
    """Interleaves the samples with padding that holds NaN. Positions move as `collate`'s do."""
    batch = np.repeat([0, 1, 2, -1], [*map(len, clouds), ROWS - sum(map(len, clouds))])
    batch, (xyz, positions) = rng.permutation(batch), np.full((2, ROWS, 3), np.nan, np.float32)
    for sample, cloud in enumerate(clouds):
        xyz[batch == sample] = cloud
        positions[batch == sample] = cloud / SIZE - 1024 * rng.integers(-1, 2, 3)
    return xyz, positions, batch.astype(np.int32)


def scan(rng, points):
    return rng.integers(-700, 700, (points, 3)) / 256  # Exact in float32, after a shift too.


def test_loaded_weights_give_the_formulas_for_each_sample_alone(loaded, rng):
    _, run, network = loaded
    sources, targets = ([scan(rng, n) for n in sizes] for sizes in ((90, 0, 70), (80, 20, 95)))
    result = run(field(rng, *sources), field(rng, *targets))
    epsilon, alpha, beta = (
        network.state[key]
        for key in ("epsilon", "ego_motion_decoder.alpha", "ego_motion_decoder.beta")
    )
    for sample in 0, 2:
        cells, feats, still = [], [], []
        for side, xyz in enumerate((sources[sample], targets[sample])):
            unique, first = np.unique(np.floor(xyz / SIZE).astype(int), axis=0, return_index=True)
            cells.append(unique)
            feats.append(network.backbone(xyz[first], unique))
            logits = network.logits(feats[-1])
            assert_close(result.logits[side].unbatch()[sample][0], logits, 1e-3)
            still.append(logits.argmax(axis=1) == 0)
        corners = [SIZE * c for c in cells]
        coarse = oracle.soft_flow(*feats, *corners, np.exp(epsilon) + 0.03)
        refined = network.refine(coarse, cells[0])
        assert_close(result.coarse.unbatch()[sample][0], coarse, 1e-3)
        assert_close(result.refined.unbatch()[sample][0], refined, 1e-3)
        on_points = oracle.interpolate(corners[0], refined, sources[sample])
        assert_close(result.flow.unbatch()[sample][0], on_points, 1e-3)
        drawn = [x[rows] for x, rows in zip(feats + corners, still * 2, strict=True)]
        assert_close(result.ego.motion[sample], oracle.ego_motion(*drawn, alpha, beta)[0], 1e-2)
    np.testing.assert_array_equal(result.ego.motion[1], np.eye(4))
    assert not result.flow.feats[~result.flow.mask].any()


def test_faults_of_either_cloud_are_passed_on(loaded, rng):
    _, run, _ = loaded
    good, broken = (field(rng, *(scan(rng, 50) for _ in range(3))) for _ in range(2))
    broken[1][np.argmax(broken[2])] = np.inf
    crowded = field(rng, scan(rng, 200), scan(rng, 5), scan(rng, 5))
    for bad, message in (broken, "not finite"), (crowded, "a sample has"):
        for result in run(good, bad), run(bad, good):
            with pytest.raises(js.SparseError, match=message):
                js.check(result.fault)
            for array in result.flow.feats, result.logits[1].feats, result.ego.motion:
                assert np.isnan(array).all()


def test_bad_arguments_are_refused(loaded, rng):
    model = loaded[0]
    with pytest.raises(js.SparseError, match="xyz as its 3 features"):
        model(js.data.collate([js.data.PointCloud(scan(rng, 5))]).points, None)
    with pytest.raises(js.SparseError, match="width"):
        js.models.SceneFlow(width=0.01, rngs=nnx.Rngs(0))
    state = oracle.state_dict(rng, 4, 8)
    del state["decoder.block3_tr.norm2.weight"]
    with pytest.raises(js.SparseError, match=r"1 missing: decoder\.block3_tr\.norm2\.weight$"):
        js.interop.load_minkowski(model, state)
