import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx

import jaxsparse as js
from jaxsparse.models import SPVCNN, MinkUNet
from jaxsparse.train import cross_entropy
from tests.helpers import assert_close, assert_trees_close, custom_calls, random_tensor
from tests.test_reference import Case


def parameters(kind, *sizes, **options):
    model = nnx.eval_shape(lambda: kind(*sizes, rngs=nnx.Rngs(0), **options))
    return sum(leaf.size for leaf in jax.tree.leaves(nnx.state(model, nnx.Param)))


def by_path(state):
    return {".".join(map(str, path)): leaf for path, leaf in nnx.to_flat_state(state)}


def loaded(kind, case, **options):
    model = kind(4, 5, width=0.125, rngs=nnx.Rngs(0), **options)
    js.interop.load_torchsparse(model, case.under("state/"))
    return model


def assert_logits_and_features(model, x, case):
    logits, features = nnx.jit(lambda model, x: (model(x), model.features(x)))(model, x)
    assert_close(logits.feats, case["logits"], 1e-4)
    assert (type(features), features.feats.shape[1]) == (type(x), model.num_features)
    weight, bias = (case[f"state/classifier.0.{name}"] for name in ("weight", "bias"))
    assert_close(features.feats @ weight.T + bias, case["logits"], 1e-4)


def stored(model, case, prefix):
    """Returns the arrays under a prefix, by our paths and in our layouts."""
    model = nnx.clone(model)
    js.interop.load_torchsparse(model, case.under("state/") | case.under(prefix))
    return {
        path: leaf[...]
        for path, leaf in by_path(nnx.state(model, (nnx.Param, nnx.BatchStat))).items()
    }


@pytest.mark.parametrize(
    ("kind", "width", "count"),
    [
        (MinkUNet, 1.0, 21_723_315),
        (MinkUNet, 0.64, 8_771_298),
        (MinkUNet, 0.5, 5_435_235),
        (SPVCNN, 1.0, 21_778_003),
        (SPVCNN, 0.64, 8_793_617),
        (SPVCNN, 0.5, 5_449_267),
    ],
)
def test_published_parameter_counts(kind, width, count):
    assert parameters(kind, 4, 19, width=width) == count


@pytest.mark.parametrize(
    ("name", "variant", "count"),
    [
        ("MinkUNet14", None, 11_580_852),
        ("MinkUNet14", "A", 8_024_500),
        ("MinkUNet14", "B", 8_961_588),
        ("MinkUNet14", "C", 11_919_924),
        ("MinkUNet14", "D", 43_315_764),
        ("MinkUNet18", None, 21_704_244),
        ("MinkUNet18", "A", 15_493_172),
        ("MinkUNet34", "A", 36_607_412),
        ("MinkUNet34", "B", 36_226_484),
        ("MinkUNet34C", None, 37_856_052),
        ("FCNN", None, 21_976_936),
    ],
)
def test_minkowski_engines_parameter_counts(name, variant, count):
    classes, options = 40 if name == "FCNN" else 20, {"variant": variant} if variant else {}
    assert parameters(getattr(js.models, name), 3, classes, **options) == count


def test_minkunet_matches_torchsparse_on_voxels_and_on_points():
    case = Case("ts_minkunet")
    model = js.nn.freeze(MinkUNet(4, 5, width=0.125, rngs=nnx.Rngs(0)))  # It runs as in eval().
    js.interop.load_torchsparse(model, case.under("state/"))
    x = case.voxels(case["feats"])
    points = js.TensorField(x.feats, x.coords[:, 1:] + 0.5, x.batch, 3)
    for rows in x, points:
        assert_logits_and_features(model, rows, case)


def test_minkunet_trains_as_in_torchsparse():
    case = Case("ts_minkunet_train")
    model, labels = loaded(MinkUNet, case), case["labels"].astype(int)

    def objective(model, x):
        return cross_entropy(model(x).feats, labels, ignore_label=255)

    loss, grads = nnx.jit(nnx.value_and_grad(objective))(model, case.voxels(case["feats"]))
    assert_close(loss, case["loss"], 1e-4)
    expected = stored(model, case, "grad/")
    for path, grad in by_path(grads).items():
        assert_close(grad[...], expected[path], 1e-4)


def test_spvcnn_matches_torchsparse():
    case = Case("ts_spvcnn")
    model = loaded(SPVCNN, case)
    model.eval()
    assert_logits_and_features(model, case.points(case["feats"]), case)


@pytest.mark.parametrize("remat", [False, True])
@pytest.mark.optimised
def test_spvcnn_trains_as_in_torchsparse_and_builds_each_map_once(remat):
    case = Case("ts_spvcnn_train")
    model = loaded(SPVCNN, case, dropout=0.0, remat=remat)
    points, labels = case.points(case["feats"]), case["labels"].astype(int)

    @jax.jit
    def step(model, points):
        def objective(model, feats):
            logits = model(points.replace(feats=feats)).feats
            return cross_entropy(logits, labels, ignore_label=255)

        model = nnx.clone(model)
        return nnx.value_and_grad(objective, argnums=(0, 1))(model, points.feats), model

    with js.backend("native"):
        compiled = step.lower(model, points).compile()
        (loss, (grads, by_feats)), model = compiled(model, points)
    # Five submanifold and four strided maps, and for three strides the points' voxels and corners.
    assert custom_calls(compiled, "kernel_map") == 9 + 6
    assert custom_calls(compiled, "invert_map") == 4  # Only the strided ones.
    # What the five voxel sets are made from, and the points' cells at two further strides.
    assert custom_calls(compiled, "sort") == 5 + 2
    # 53 layers forward and backward, and the residual blocks' 39 again.
    assert custom_calls(compiled, "conv(_coefficients)?") == 2 * 53 + 39 * remat

    assert_trees_close((loss, by_feats), (case["loss"], case["grad_feats"]), 1e-4)
    expected = stored(model, case, "grad/")
    for path, grad in by_path(grads).items():
        if re.fullmatch(r"point_transforms\.\d\.layer\.bias", path):  # Batch norm cancels it.
            np.testing.assert_allclose(grad[...], 0, atol=1e-5)
        else:
            assert_close(grad[...], expected[path], 1e-4)
    after = stored(model, case, "after/")
    for path, statistic in by_path(nnx.state(model, nnx.BatchStat)).items():
        if path.endswith("mean"):  # PyTorch's running variance is the unbiased one.
            assert_close(statistic[...], after[path], 1e-4)


def test_spvcnn_takes_voxels_anywhere_and_in_bfloat16(rng):
    x = random_tensor(rng, 300, 4, side=20)
    far = js.SparseTensor(x.feats, x.coords + np.outer(x.mask, [0, 2**29, 0, -(2**29)]), 2)
    points = js.TensorField(x.feats, x.coords[:, 1:].astype(jnp.float32), x.batch, 2)

    def run(x, dtype=None):
        model = SPVCNN(4, 5, width=0.125, dtype=dtype, rngs=nnx.Rngs(0))
        model.eval()
        return nnx.jit(lambda model, x: model(x))(model, x)

    expected, y, half = run(points), run(far), run(points, jnp.bfloat16)
    assert_close(y.feats, expected.feats)
    np.testing.assert_array_equal(y.coords, far.coords)
    assert half.feats.dtype == jnp.bfloat16
    assert_close(half.feats, expected.feats, 0.03)


def test_a_point_head_tells_the_points_of_a_voxel_apart():
    model = js.models.MinkUNet14(1, 3, width=1 / 32, point_head=True, rngs=nnx.Rngs(0))
    model.eval()
    points = js.data.collate([js.data.PointCloud(np.zeros((3, 3)), [1.0, 1.0, -2.0])]).points
    first, same, other = nnx.jit(lambda model, x: model(x))(model, points).feats[:3]
    assert (first == same).all()
    assert (first != other).any()


def test_a_width_with_no_channel_is_refused():
    with pytest.raises(js.SparseError, match="width"):
        MinkUNet(4, 19, width=0.01, rngs=nnx.Rngs(0))
