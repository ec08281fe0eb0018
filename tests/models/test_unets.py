import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx

import jaxsparse as js
from jaxsparse.models import SPVCNN, MinkUNet
from jaxsparse.train import segmentation_loss
from tests.helpers import assert_close, assert_trees_close, custom_calls, random_tensor
from tests.test_reference import Case

# From the modules of a spvnas state dict to ours.
RENAMES = [
    (r"^stem\.[01]\.", "stem.0."),
    (r"^stem\.[34]\.", "stem.1."),
    (r"^stage(\d)\.0\.net\.\d", lambda m: f"stages.{int(m[1]) - 1}.resample"),
    (r"^stage(\d)\.(\d)", lambda m: f"stages.{int(m[1]) - 1}.blocks.{int(m[2]) - 1}"),
    (r"^up(\d)\.0\.net\.\d", lambda m: f"ups.{int(m[1]) - 1}.resample"),
    (r"^up(\d)\.1", lambda m: f"ups.{int(m[1]) - 1}.blocks"),
    (r"net\.[01]", "first"),
    (r"net\.[34]", "second"),
    (r"downsample\.\d", "shortcut"),
    (r"^classifier\.0", "classifier"),
    (r"^(point_transforms\.\d)\.0", r"\1.layer"),
    (r"^(point_transforms\.\d)\.1", r"\1"),
]
NORM = {"weight": "scale", "bias": "bias", "running_mean": "mean", "running_var": "var"}


def translate(case, prefix):
    """Returns the arrays under a prefix, by our paths and in our layouts."""
    arrays = {}
    for key in (k for k in case if k.startswith(prefix) and not k.endswith("tracked")):
        path, array = key.removeprefix(prefix), case[key]
        for pattern, replacement in RENAMES:
            path = re.sub(pattern, replacement, path)
        module, name = path.rsplit(".", 1)
        if name == "kernel":
            size = round(len(array) ** (1 / 3)) if array.ndim == 3 else 1
            arrays[f"{module}.layer.kernel"] = case.kernel(array, [size] * 3)
        elif module.endswith(("layer", "classifier")):
            arrays[f"{module}.{'kernel' if name == 'weight' else name}"] = array.T
        else:
            arrays[f"{module}.norm.{NORM[name]}"] = array
    return arrays


def by_path(state):
    return {".".join(map(str, path)): leaf for path, leaf in nnx.to_flat_state(state)}


def loaded(kind, case, **options):
    model, arrays = kind(4, 5, width=0.125, rngs=nnx.Rngs(0), **options), translate(case, "state/")
    for path, variable in by_path(nnx.state(model, (nnx.Param, nnx.BatchStat))).items():
        assert variable.shape == arrays[path].shape
        variable[...] = arrays[path]
    return model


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
    model = nnx.eval_shape(lambda: kind(4, 19, width=width, rngs=nnx.Rngs(0)))
    assert sum(leaf.size for leaf in jax.tree.leaves(nnx.state(model, nnx.Param))) == count


def test_minkunet_matches_torchsparse_on_voxels_and_on_points():
    case = Case("ts_minkunet")
    model, x = loaded(MinkUNet, case), case.voxels(case["feats"])
    model.eval()
    points = js.TensorField(x.feats, x.coords[:, 1:] + 0.5, x.batch, 3)
    for logits in nnx.jit(lambda model: (model(x), model(points)))(model):
        assert_close(logits.feats, case["logits"], 1e-4)


def test_spvcnn_matches_torchsparse():
    case = Case("ts_spvcnn")
    model = loaded(SPVCNN, case)
    model.eval()
    logits = nnx.jit(lambda model, p: model(p))(model, case.points(case["feats"]))
    assert_close(logits.feats, case["logits"], 1e-4)


@pytest.mark.parametrize("remat", [False, True])
def test_spvcnn_trains_as_in_torchsparse_and_builds_each_map_once(remat):
    case = Case("ts_spvcnn_train")
    model = loaded(SPVCNN, case, dropout=0.0, remat=remat)
    points, labels = case.points(case["feats"]), case["labels"].astype(int)

    @jax.jit
    def step(model, points):
        def objective(model, feats):
            logits = model(points.replace(feats=feats)).feats
            return segmentation_loss(logits, np.where(labels == 255, -1, labels))

        model = nnx.clone(model)
        return nnx.value_and_grad(objective, argnums=(0, 1))(model, points.feats), model

    with js.backend("native"):
        compiled = step.lower(model, points).compile()
        (loss, (grads, by_feats)), model = compiled(model, points)
    # Five submanifold and four strided maps, and for three strides the points' voxels and corners.
    assert custom_calls(compiled, "kernel_map") == 9 + 6
    assert custom_calls(compiled, "invert_map") == 9
    # 53 layers forward and backward, and the residual blocks' 39 again.
    assert custom_calls(compiled, "conv") == 2 * 53 + 39 * remat

    assert_trees_close((loss, by_feats), (case["loss"], case["grad_feats"]), 1e-4)
    expected = translate(case, "grad/")
    for path, grad in by_path(grads).items():
        if re.fullmatch(r"point_transforms\.\d\.layer\.bias", path):  # Batch norm cancels it.
            np.testing.assert_allclose(grad[...], 0, atol=1e-5)
        else:
            assert_close(grad[...], expected[path], 1e-4)
    after = translate(case, "after/")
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


def test_a_width_with_no_channel_is_refused():
    with pytest.raises(js.SparseError, match="width"):
        MinkUNet(4, 19, width=0.01, rngs=nnx.Rngs(0))
