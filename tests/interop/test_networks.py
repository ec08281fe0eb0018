import jax
import numpy as np
import pytest
from flax import nnx

import jaxsparse as js
from jaxsparse import interop, models
from tests.helpers import assert_close
from tests.test_reference import Case


def infer(model, x):
    model.eval()
    return nnx.jit(lambda model, x: model(x))(model, x)


def test_minkunet34c_matches_minkowski_engine():
    case, model = Case("me_minkunet34c"), models.MinkUNet34C(3, 5, width=0.125, rngs=nnx.Rngs(0))
    interop.load_minkowski(model, case.under("state/"))
    assert_close(infer(model, case.voxels(case["feats"])).feats, case["logits"], 1e-4)


def fcnn(kind=models.FCNN):
    return kind(3, 5, channels=(4, 6, 8, 12, 16), embedding=32, rngs=nnx.Rngs(0))


@pytest.mark.parametrize(("kind", "name"), [("FCNN", "me_fcnn"), ("SplatFCNN", "me_splat_fcnn")])
def test_the_classifiers_match_minkowski_engine(kind, name):
    case, model = Case(name), fcnn(getattr(models, kind))
    wrapped = {f"module.{key}": value for key, value in case.under("state/").items()}
    interop.load_minkowski(model, {"state_dict": wrapped, "epoch": 3})
    assert_close(infer(model, case.points(case["feats"])), case["logits"], 1e-4)


def test_weights_that_do_not_fit_are_named_and_change_nothing():
    model, state = fcnn(), Case("me_fcnn").under("state/")
    before = jax.device_get(nnx.to_pure_dict(nnx.state(model, nnx.Param)))
    state["other"] = state.pop("conv1.1.bn.bias")
    state["conv2.0.kernel"] = state["conv2.0.kernel"][:8]
    state["mlp1.0.linear.weight"] = state["mlp1.0.linear.weight"].T
    with pytest.raises(js.SparseError) as raised:
        interop.load_minkowski(model, state)
    assert str(raised.value) == (
        "the weights do not fit this FCNN. 1 missing: conv1.1.bn.bias. 1 extra: other. "
        "2 misshapen: conv2.0.kernel of shape (8, 6, 8), mlp1.0.linear.weight of shape (3, 4)"
    )
    after = nnx.to_pure_dict(nnx.state(model, nnx.Param))
    jax.tree.map(np.testing.assert_array_equal, before, after)
    with pytest.raises(js.SparseError, match="torchsparse_kernel"):
        interop.load_torchsparse(model, state)
