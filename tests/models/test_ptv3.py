"""Point Transformer V3. Networks run outside `jit`, where they share their compiled operations."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx
from jax.sharding import PartitionSpec as P

import jaxsparse as js
from jaxsparse import interop, nn, train
from jaxsparse.interop import pointcept
from jaxsparse.models import PointTransformerV3
from jaxsparse.models.ptv3 import layers
from jaxsparse.models.ptv3.variants import VARIANTS
from jaxsparse.train import networks
from tests.helpers import assert_close, assert_trees_close, mesh_of, random_field, random_tensor
from tests.test_reference import Case, cases

TINY = {"enc_depths": (1, 2), "enc_channels": (6, 12), "dec_depths": (1,), "dec_channels": (6,)}


def tiny(inputs=3, **options):
    return PointTransformerV3(inputs, 4, **TINY | {"patch_size": 8} | options, rngs=nnx.Rngs(0))


def part(case, prefix):
    return {k.removeprefix(prefix): v for k, v in case.items() if k.startswith(prefix)}


def loaded(name, **options):
    """The plain rule is the flash rule with patches as large as each level's smallest sample."""
    case = Case(name)
    coords, variant = case["coords"], "ptv3-v1.5" if "v151" in name else name.partition("_")[0]
    variant = "ptv3-v1.6" if variant == "ptv3" else variant
    sizes = {k: v.tolist() for k, v in case.items() if k.startswith(("enc_", "dec_", "patch_"))}
    if not case["flash"]:
        levels = (np.unique(coords >> [0, s, s, s], axis=0)[:, 0] for s in range(5))
        sizes["patch_size"] = [min(32, np.bincount(batch).min()) for batch in levels]
    options = {"dec_depths": (), "shuffle_orders": False, "depth_from": "batch"} | sizes | options
    model = PointTransformerV3(
        case["feats"].shape[1], 7, variant=variant, drop_path=0, **options, rngs=nnx.Rngs(0)
    )
    interop.load_pointcept(model, {"state_dict": part(case, "state/"), "config": {}})
    model.eval()
    return model, js.SparseTensor(case["feats"], coords), case


@cases("*_segmenter", "*_segmenter_flash", "*_v151", "*_shuffled")
def test_logits_are_the_authors(name, monkeypatch):
    model, x, case = loaded(name)
    if "level_orders" in case:
        orders = iter(case["level_orders"])
        monkeypatch.setattr(layers.CurveShuffle, "curves", lambda _: next(orders))
    assert_close(model(x).feats, case["logits"], 1e-4)


@cases("*_encoder*")
def test_features_of_an_encoder_alone(name):
    model, x, case = loaded(name)
    assert model.num_features == case["out_feats"].shape[1]
    assert_close(model.features(x, positions=case.get("xyz")).feats, case["out_feats"], 1e-4)


@cases("ptv3_segmenter_train*")
def test_gradients_and_statistics_are_the_authors(name):
    model, x, case = loaded(name)
    model.train()

    def loss(model, feats):
        logits = model(x.replace(feats=feats)).feats
        lovasz = train.lovasz_softmax(logits, case["labels"])
        return train.cross_entropy(logits, case["labels"]) + lovasz, (logits, lovasz)

    differentiate = nnx.value_and_grad(loss, argnums=(0, 1), has_aux=True)
    (total, (logits, lovasz)), (grads, by_feats) = differentiate(model, x.feats)
    for got, key in (
        (total, "loss"),
        (lovasz, "lovasz"),
        (logits, "logits"),
        (by_feats, "grad_feats"),
    ):
        assert_close(got, case[key], 1e-4)

    # A twin loads the gradients and the new statistics as if they were its weights.
    twin, state = nnx.clone(model), part(case, "state/")
    unknown = {key: np.full(array.shape, np.nan) for key, array in state.items()}
    interop.load_pointcept(twin, unknown | part(case, "grad/") | part(case, "after/"))
    pairs = zip(*map(jax.tree.leaves, (grads, nnx.state(twin, nnx.Param))), strict=True)
    known = [(got, expected) for got, expected in pairs if np.isfinite(expected).all()]
    assert len(known) == len(part(case, "grad/"))
    for got, expected in known:
        assert_close(got, expected, 1e-4)
    means = (nnx.state(m, nnx.PathContains("mean")) for m in (model, twin))
    assert_trees_close(*means, 1e-4)


@pytest.mark.parametrize("name", ["ptv3_pool", "ptv3_unpool"])
def test_steps_between_levels(name):
    case = Case(name)
    state, parts = (
        part(case, "state/"),
        layers.TransformerFactory(VARIANTS["ptv3"], nnx.Rngs(0), None, False),
    )

    def projection(layer, norm):
        made = layers.Projection(parts.linear(*state[f"{layer}.weight"].T.shape), parts)
        made.layer.kernel[...], made.layer.bias[...] = (
            state[f"{layer}.weight"].T,
            state[f"{layer}.bias"],
        )
        for ours, theirs in (
            ("scale", "weight"),
            ("bias", "bias"),
            ("mean", "running_mean"),
            ("var", "running_var"),
        ):
            getattr(made.norm, ours)[...] = state[f"{norm}.{theirs}"]
        made.eval()
        return made

    x = js.SparseTensor(case["feats"], case["coords"], stride=1 + (name == "ptv3_unpool"))
    if name == "ptv3_pool":
        down = projection("proj", "norm.0")

        def step(feats):
            y = down(x.replace(feats=feats), pool=True)
            return js.gather(y.feats, js.lookup(y, case["out_coords"]))
    else:
        up, skip = (projection(f"{key}.0", f"{key}.1") for key in ("proj", "proj_skip"))
        own = skip(js.SparseTensor(case["skip_feats"], case["out_coords"]))
        assert_close(own.feats, case["conv_feats"])

        def step(feats):
            return (own + js.unpool(up(x.replace(feats=feats)), 2, onto=own)).feats

    out, back = jax.vjp(step, x.feats)
    assert_close(out, case["out_feats"])
    assert_close(back(case["grad_out"])[0], case["grad_feats"])


@pytest.mark.parametrize(
    ("variant", "inputs", "encoder", "total"),
    [
        ("ptv3", 6, 38_672_640, 46_167_572),
        ("sonata", 9, 108_461_328, 124_794_148),
        ("concerto-large", 9, 207_667_392, 224_164_052),
        ("utonia", 9, 137_253_690, 157_735_154),
    ],
)
def test_published_sizes(variant, inputs, encoder, total):
    model = nnx.eval_shape(
        lambda: PointTransformerV3(inputs, 20, variant=variant, rngs=nnx.Rngs(0))
    )

    def count(module):
        return sum(leaf.size for leaf in jax.tree.leaves(nnx.state(module, nnx.Param)))

    assert (count([model.stem, model.encoder]), count(model)) == (encoder, total)
    rates = [block.drop.rate for level in model.decoder for block in reversed(level.blocks)]
    assert_close(rates, np.linspace(0, 0.3, 8))


@pytest.mark.parametrize("variant", ["ptv3", "utonia"])
def test_a_result_depends_on_neither_batch_mates_nor_the_call(rng, variant):
    model, x = tiny(variant=variant, enc_depths=(4, 1)), random_field(rng, spread=2)
    model.eval()
    wide = x.replace(positions=x.positions * np.where(x.batch == 1, 2.5, 1)[:, None] - 16)
    own = np.asarray(x.batch == 0)
    assert_close(model(wide).feats[own], model(x).feats[own], 1e-4)


def test_training_shuffles_and_drops_unless_frozen():
    shuffle, drop = layers.CurveShuffle(True, nnx.Rngs(0)), nn.DropPath(0.5, rngs=nnx.Rngs(0))
    drawn = {tuple(shuffle.curves().tolist()) for _ in range(5)}
    assert len(drawn) > 1
    assert {tuple(sorted(curves)) for curves in drawn} == {(0, 1, 2, 3)}
    assert {tuple(row) for row in drop(jnp.ones((50, 3))).tolist()} == {(0, 0, 0), (2, 2, 2)}
    assert list(nn.freeze(shuffle).curves()) == [0, 1, 2, 3]


def test_remat_and_two_devices_give_the_gradient_of_one(rng):
    mesh, x = mesh_of(2), random_tensor(rng, 80)
    halves = [js.prune(x, x.batch == sample) for sample in range(2)]

    def gradient(model, x):
        def loss(model):
            y = model(x)
            labels = jnp.where(y.mask, x.coords[:, 1] % 4, -1)
            return train.cross_entropy(y.feats, labels) + train.lovasz_softmax(y.feats, labels)

        return nnx.value_and_grad(loss)(model)

    @nnx.jit
    @nnx.shard_map(mesh=mesh, in_specs=(P(), P("data")), out_specs=P())
    def shared(model, x):
        return gradient(model, js.squeeze_shard(x))

    make = functools.partial(tiny, enc_depths=(1, 1), drop_path=0)
    got = shared(make(remat=True), jax.tree.map(lambda *a: jnp.stack(a), *halves))
    flat = (
        np.concatenate([np.ravel(a) for a in jax.tree.leaves(t)])
        for t in (got, nnx.jit(gradient)(make(), x))
    )
    assert_close(*flat, 1e-4)


def test_an_encoders_checkpoint_leaves_the_decoder_and_the_head(tmp_path):
    encoder, _, case = loaded("sonata_encoder")
    state = part(case, "state/") | {"embedding.mask_token": np.zeros((1, 8))}
    sizes = {key: case[key] for key in ("enc_depths", "enc_channels", "enc_num_head")}
    model = PointTransformerV3(9, 3, variant="sonata", width=0.1, **sizes, rngs=nnx.Rngs(1))
    before = nnx.clone(model)
    interop.load_pointcept(model, state)
    for name, source in (("encoder", encoder), ("decoder", before), ("classifier", before)):
        assert_trees_close(*(nnx.state(getattr(m, name), nnx.Param) for m in (model, source)), 0)
    with pytest.raises(js.SparseError, match="not Utonia's"):
        interop.load_pointcept(tiny(variant="utonia"), state)
    with pytest.raises(js.SparseError, match=r"missing: embedding\.stem\.conv"):
        interop.load_pointcept(tiny(variant="ptv3-v1.6"), state)


def test_weights_do_not_load_until_the_variant_names_their_version():
    with pytest.raises(js.SparseError, match=r"ptv3-v1\.5 for the released weights"):
        interop.load_pointcept(tiny(), part(Case("ptv3_segmenter_v151"), "state/"))


def test_fine_tuning_takes_an_encoder_from_a_file(tmp_path, monkeypatch):
    old = tiny(9, variant="sonata", dec_depths=(), dec_channels=None)
    slots = pointcept.renamed_slots(old, [*pointcept._RULES, ("stem.layer", "stem.linear")], print)
    arrays = {key: np.asarray(slot.variable[...]) for key, slot in slots.items()}
    state = {k: np.moveaxis(a, -1, 0) for k, a in arrays.items() if not k.startswith("seg_head")}
    np.savez(tmp_path / "encoder.npz", **state)
    small = networks.NETWORKS["sonata"].arguments | {"enc_depths": (1, 2), "enc_channels": (6, 12)}
    monkeypatch.setitem(
        networks.NETWORKS, "sonata", networks.NETWORKS["sonata"]._replace(arguments=small)
    )
    source, _ = networks.imported("sonata", str(tmp_path / "encoder.npz"), None)
    dataset = js.data.SimulatedStreets("train", scans=1)
    model = train.pretrained(
        functools.partial(tiny_factory, variant="sonata"), source, dataset, freeze=["backbone"]
    )
    assert set(nnx.state(model, nnx.Param)) == {"stem", "decoder", "classifier"}
    assert_close(
        model.encoder[1].blocks[1].cpe.conv.kernel[...],
        old.encoder[1].blocks[1].cpe.conv.kernel[...],
        0,
    )


def tiny_factory(inputs, classes, **options):
    return PointTransformerV3(inputs, classes, **TINY, **options)


@pytest.mark.parametrize(
    ("variant", "inputs", "expected"),
    [
        ("ptv3-v1.5", 4, [11, 2.011, 1, 0.2]),
        ("ptv3", 6, [0.2, 1, 0, 0, 0.6, 0.8]),
        ("ptv3-v1.5", 6, [-0.6, 1, -1, 0, 0.6, 0.8]),
        ("sonata", 9, [-1, 0, 0, 0.2, 1, 0, 0, 0.6, 0.8]),
        ("utonia", 9, [-0.5, 0, 0, 0.2, 1, 0, 0, 0.6, 0.8]),
    ],
)
def test_the_input_that_published_weights_expect(variant, inputs, expected):
    xyz = [[11, 2.011, 1], [13, 2.011, 1.51], [11.001, 2.011, 1]]
    names = "intensity", "red", "green", "blue", "nx", "ny", "nz"
    features = np.float32([[51, 51, 255, 0, 0, 0.6, 0.8]] * 3)
    model = nnx.eval_shape(lambda: tiny(inputs, variant=variant))
    given = interop.pointcept_input(
        model, js.data.PointCloud(xyz, features, [5, 6, 7], feature_names=names)
    )
    assert (given.inverse[0].tolist(), given.labels[:3].tolist()) == ([0, 1, 0], [5, 6, -1])
    assert_close(given.points.feats[0], expected)
    cells = [40, 0, 10] if inputs == 4 else [100, 0, 25]
    assert np.floor(given.points.positions[:2]).tolist() == [[0, 0, 0], cells]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"variant": "v2"}, "variant must be"),
        ({"enc_depths": (1, 1, 1)}, "one entry for each level"),
        ({"enc_depths": 2}, "must be a list"),
        ({"patch_size": (8, 8, 8)}, "as many patch sizes"),
        ({"enc_num_head": (4, 1)}, "6 channels do not split into 4 heads"),
        ({"variant": "utonia", "enc_num_head": (2, 1)}, "multiple of 6"),
    ],
)
def test_bad_sizes(options, message):
    with pytest.raises(js.SparseError, match=message):
        tiny(**options)
