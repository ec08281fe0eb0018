"""Loading a model of one's own by its attribute names."""

import numpy as np
import pytest
from flax import nnx

import jaxsparse as js
from jaxsparse import interop, nn
from tests.helpers import assert_close, normal
from tests.test_reference import Case


def holding(*arguments, **options):
    layer = nn.Conv(*arguments, **{"use_bias": False} | options, rngs=nnx.Rngs(0))
    return nnx.Sequential(layer)


@pytest.mark.parametrize(
    ("load", "name", "model"),
    [
        (interop.load_minkowski, "me_conv_k4_s1", lambda: holding(4, 5, 4, padding=0)),
        (
            interop.load_minkowski,
            "me_channelwise_k3_s1",
            lambda: holding(4, 4, 3, feature_group_count=4),
        ),
        (interop.load_torchsparse, "ts_conv_k4_s1", lambda: holding(4, 5, 4)),
        (interop.load_spconv, "spconv_subm_k3", lambda: holding(4, 5, 3, use_bias=True)),
    ],
)
def test_a_convolution_gives_the_other_librarys_result(load, name, model):
    case, model = Case(name), model()
    load(model, {f"0.{key}": case[key] for key in ("kernel", "weight", "bias") if key in case})
    assert_close(model(case.voxels(case["feats"])).feats, case["out_feats"])


def test_a_window_that_lies_elsewhere_is_refused():
    with pytest.raises(js.SparseError, match=r"layers\.0 has padding .* padding=\(0, 0, 0\)"):
        interop.load_minkowski(holding(4, 5, 4), {"0.kernel": Case("me_conv_k4_s1")["kernel"]})


class Ported(nnx.Module):
    def __init__(self):
        rngs = nnx.Rngs(0)
        self.block = nnx.Sequential(
            nn.Conv(2, 3, 1, rngs=rngs), nn.relu, nn.BatchNorm(3, rngs=rngs)
        )
        self.layers = nnx.List([nn.Linear(3, 3, rngs=rngs)])


@pytest.fixture
def state(rng):
    shapes = {"block.0.kernel": (2, 3), "block.0.bias": (1, 3), "layers.0.linear.weight": (3, 3)}
    vectors = [f"block.2.bn.{name}" for name in ("weight", "bias", "running_mean", "running_var")]
    shapes |= dict.fromkeys([*vectors, "layers.0.linear.bias"], (3,))
    arrays = {key: normal(rng, *shape) for key, shape in shapes.items()}
    return arrays | {"block.2.bn.num_batches_tracked": np.array(7)}


def test_norms_and_linear_layers_are_found_inside_their_wrappers(state):
    interop.load_minkowski(model := Ported(), state)
    (conv, _, norm), (linear,) = model.block.layers, model.layers
    np.testing.assert_array_equal(conv.kernel[0, 0, 0], state["block.0.kernel"])
    np.testing.assert_array_equal(conv.bias[...], state["block.0.bias"][0])
    np.testing.assert_array_equal(norm.scale[...], state["block.2.bn.weight"])
    np.testing.assert_array_equal(norm.var[...], state["block.2.bn.running_var"])
    np.testing.assert_array_equal(linear.kernel[...], state["layers.0.linear.weight"].T)


def test_keys_that_do_not_fit_are_named(state):
    state["block.0.kernel"] = np.zeros((27, 2, 3))
    state["other"] = state.pop("block.0.bias")
    message = r"1 missing: block\.0\.bias\. 1 extra: other\. 1 misshapen: block\.0\.kernel"
    with pytest.raises(js.SparseError, match=message):
        interop.load_minkowski(Ported(), state)
