"""`jaxsparse train` with a user's own code, and new runs from old weights."""

import dataclasses
import functools
import json
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
from flax import nnx

import jaxsparse as js
from jaxsparse import cli, nn, train
from jaxsparse.engine.arrays import to_host
from jaxsparse.runs import checkpoints
from jaxsparse.train import networks
from jaxsparse.train.fine_tuning import FineTuning, OldWeights
from tests.helpers import run_python
from tests.surveys import town, write_las
from tests.test_reference import Case
from tests.train.runs import records

MINE = """
import jax
from jaxsparse import nn, train
from flax import nnx

SEEN = []


class Net(nnx.Module):
    def __init__(self, in_features, num_classes, *, width=0.5, rngs):
        self.first = nn.Linear(in_features, int(16 * width), rngs=rngs)
        self.norm = nn.BatchNorm(int(16 * width), rngs=rngs)
        self.last = nn.Linear(int(16 * width), num_classes, rngs=rngs)

    def __call__(self, points):
        return self.last(self.norm(self.first(points), relu=True))


def squares(logits, labels):
    return ((jax.nn.softmax(logits) - jax.nn.one_hot(labels, logits.shape[1])) ** 2).sum(axis=1)


def overall(logits, labels):
    return train.global_mean(squares(logits, labels), labels >= 0)


class Idle(train.Callback):
    def on_step(self, step, values):
        pass


class Short(train.Callback):
    def after_evaluation(self, step, values):
        pass


class Other(Net):
    pass


def halved(cloud, rng):
    return cloud.select(slice(None, None, 2))


class Log(train.Callback):
    def after_step(self, step, values):
        SEEN.append(step)
"""


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    """Runs `jaxsparse` in a folder with the user's code and data, and returns what it printed."""
    (tmp_path / "mine.py").write_text(MINE)
    for seed, name in enumerate("ab"):
        write_las(tmp_path / f"data/{name}.las", town(seed, side=12), None)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [path for path in sys.path if path])
    monkeypatch.delitem(sys.modules, "mine", raising=False)
    monkeypatch.setattr("jaxsparse.runs.pictures.Pictures.draw", lambda *_: None)
    for module in ("train.command", "cli.labelling"):
        monkeypatch.setattr(f"jaxsparse.{module}.prepare_process", lambda: None)

    def run(words, status=0):
        found, printed = cli.main([*words.split(), "--devices", "1"]), capsys.readouterr()
        assert found == status, printed.err
        return printed.err if status else printed.out

    yield run
    sys.modules.pop("mine", None)


def contents(folder):
    return {file: file.read_bytes() for file in Path(folder).rglob("*") if file.is_file()}


def test_a_users_network_trains_labels_and_is_fine_tuned(command):
    own = "--model mine:Net --loss mine:squares --transform mine:halved"
    sizes = "--width 1 --voxel-size 1 --steps 60 --batch-size 1 --recipe small"
    weighted = "--loss mine:overall --class-weights 1 1 1 9"  # It must not block the folder.
    assert "for each row" in command(f"train --data data --out old {own} {sizes} {weighted}", 1)
    printed = command(f"train --data data --out old {own} --callback mine:Log {sizes}")
    assert list(range(1, 61)) == sys.modules["mine"].SEEN
    assert records(Path("old"))[0]["loss"] < 1  # Cross-entropy would start at about log(4).
    assert records(Path("old"))[-1]["accuracy"] > 0.9

    del sys.modules["mine"]
    assert "Name it again: --model mine:Net" in command("train --out old --resume", 1)
    assert "--model package.module:name" in command("predict old data/b.las --out new", 1)
    assert "is not built in" in command("train --init old --data data", 1)
    assert "mine" not in sys.modules
    assert "makes a Other" in command("evaluate old data/b.las --model mine:Other", 1)
    assert printed.splitlines()[-1] in command("evaluate old data/b.las --model mine:Net")

    before, tuning = contents("old"), "--init old --freeze backbone --classes green=5,3"
    command(f"train --data data --out new --model mine:Net {tuning} --steps 20 --batch-size 1")
    assert contents("old") == before
    old = checkpoints.load_last(Path("old")).arrays["model"]
    shutil.rmtree("old")
    command("train --out new --resume --model mine:Net --steps 30")
    new = checkpoints.load_last(Path("new")).arrays["model"]
    changed = {name for name in old if not np.array_equal(old[name], new[name])}
    assert changed == {"last.kernel", "last.bias"}
    assert json.loads(Path("new/run.json").read_text())["settings"]["voxel_size"] == 1
    command("predict new data/b.las --out labelled --model mine:Net --best")
    truth, labels = (js.data.read(f"{folder}/b.las").labels for folder in ("data", "labelled"))
    assert np.mean(labels == np.where(truth == 3, 5, truth)) > 0.85


@pytest.mark.parametrize(
    ("name", "case", "stem", "other"),
    [
        ("minkunet", "ts_minkunet", "stem.0.kernel", "minkunet34c"),
        ("minkunet34c", "me_minkunet34c", "conv0p1s1.kernel", "spvcnn"),
    ],
)
def test_a_run_starts_from_another_librarys_file(command, monkeypatch, name, case, stem, other):
    state, started = Case(case).under("state/"), []
    np.savez("theirs.npz", **state)
    words = "train --data data --voxel-size 1 --init theirs.npz --freeze backbone --model"
    assert f"theirs.npz is no {other} of" in command(f"{words} {other}", 1)

    def fit(model, *_, **__):
        started.append(model)
        raise js.SparseError("The step of so deep a network is slow to compile.")

    monkeypatch.setattr("jaxsparse.train.command.fit", fit)
    assert "slow to compile" in command(f"{words} {name}", 1)
    arrays = to_host(nnx.state(started[0], nnx.Not(nnx.RngState))).values()
    ours = {np.sort(array, None).tobytes() for array in arrays}
    kernels = {key: np.float32(array) for key, array in state.items() if array.ndim == 3}
    anew = {key for key, array in kernels.items() if np.sort(array, None).tobytes() not in ours}
    assert anew == {stem}  # The survey has other inputs.


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--model unet", "one of spvcnn, minkunet, minkunet14,"),
        ("--model mine.py:Net", "nets:Net for nets.py"),
        ("--model yours:Net", "No module named 'yours'"),
        ("--model mine:Mine", "mine.py has no Mine"),
        ("--model mine:Net --remat", "Net must take (in_features, num_classes, rngs=, remat=)"),
        ("--model mine:Net --freeze head", "no part 'head' to freeze, but first, last, norm"),
        ("--model mine:Net --freeze backbone", "would keep random weights"),
        ("--model mine:Net --loss mine:Log.after_step", "after_step must take (logits, labels)"),
        ("--model mine:Net --transform mine:Log", "Log must take (cloud, rng)"),
        ("--model mine:Net --callback mine:Idle", "neither after_step nor"),
        ("--model mine:Net --callback mine:Short", "must take (step, values, model)"),
        ("--freeze backbone", "random weights"),
        ("--init data", "data is no run folder"),
        ("--init data --out data/new", "must lie outside"),
        ("--class-weights 1 2", "must be 6 numbers"),
        ("--model mine:Net --batch-size 3 --accumulate 2", "times 2 passes"),
    ],
)
def test_a_wrong_flag_gets_one_line(command, words, message):
    (line,) = command(f"train {words}", 1).splitlines()
    assert message in line
    assert not Path("runs").exists()


def two_layers(inputs, classes, rngs, hidden=3):
    sizes = (inputs, hidden), (hidden, classes)
    return nnx.Sequential(*(nn.Linear(*size, rngs=rngs) for size in sizes))


def named(channels, classes):
    dataset = js.data.SimulatedStreets("train")
    dataset.schema = js.data.Schema(
        channels=tuple(channels), ids=[[i] for i in range(len(classes))]
    )
    dataset.in_features, dataset.class_names = len(channels), tuple(classes)
    return dataset


def test_inputs_and_classes_keep_their_weights_by_name():
    old = to_host(nnx.state(two_layers(3, 3, nnx.Rngs(5))))  # Every size is that of another axis.
    first, last = old["layers.0.kernel"], old["layers.1.kernel"]

    def tuned(channels, classes, *frozen):
        tuning = FineTuning(two_layers, named(channels, classes), seed=0)
        tuning.freeze(frozen, tuning.take(OldWeights(old, named("xyz", "abc").schema, "abc")))
        free = sorted(to_host(nnx.state(tuning.model, nnx.Param)))
        return *(np.array(layer.kernel[...]) for layer in tuning.model.layers), free

    inputs, head, free = tuned("zxy", "cda", "backbone")
    np.testing.assert_array_equal(inputs, first[[2, 0, 1]])
    np.testing.assert_array_equal(head[:, [2, 0]], last[:, [0, 2]])
    assert not np.isin(head[:, 1], last).any()
    assert free == ["layers.1.bias", "layers.1.kernel"]

    inputs, head, free = tuned("xiyz", "abc", "layers.1")
    np.testing.assert_array_equal(inputs, np.insert(first, 1, 0, axis=0))
    np.testing.assert_array_equal(head, last)
    assert free == ["layers.0.bias", "layers.0.kernel"]


def test_an_old_network_becomes_a_part_and_a_new_first_layer_frees_its_norm():
    def body(inputs, classes, rngs):
        first, second = nn.Linear(inputs, 4, rngs=rngs), nn.Linear(4, 4, rngs=rngs)
        return nnx.Sequential(first, nn.BatchNorm(4, rngs=rngs), second, nn.BatchNorm(4, rngs=rngs))

    class Whole(nnx.Sequential):
        def __init__(self, inputs, classes, rngs):
            self.backbone, self.head = body(inputs, classes, rngs), nn.Linear(4, classes, rngs=rngs)

    old = body(3, 2, nnx.Rngs(5))
    model = train.pretrained(Whole, old, named("ab", "abc"), freeze=["backbone"])
    assert set(nnx.state(model, nnx.Param)["backbone"]["layers"]) == {0, 1}
    assert [layer.frozen for layer in model.backbone.layers[1::2]] == [False, True]
    np.testing.assert_array_equal(model.backbone.layers[2].kernel[...], old.layers[2].kernel[...])
    with pytest.raises(js.SparseError, match="could learn nothing"):
        train.pretrained(body, old, named("xyz", "abc"), freeze=["backbone"])


def test_weights_of_another_network_are_refused():
    wider = two_layers(3, 3, nnx.Rngs(0), hidden=4)
    with pytest.raises(js.SparseError, match=r"layers\.0\.bias is \[4\] there and \[3\] here"):
        train.pretrained(two_layers, wider, named("xyz", "abc"))
    with pytest.raises(js.SparseError, match="of another network: they have"):
        train.pretrained(two_layers, nnx.Dict(a=wider.layers[0]), named("xyz", "abc"))


def test_inputs_keep_the_scale_that_old_weights_expect(tmp_path):
    for folder, share in (("old", 0.1), ("new", 0.6)):
        for name in "ab":
            cloud = town(side=6)
            returns = 1 + (np.arange(len(cloud)) < share * len(cloud))
            write_las(tmp_path / folder / f"{name}.las", cloud, None, number_of_returns=returns)
    old = js.data.LabelledClouds.split(tmp_path / "old", 1.0)[0]
    source = OldWeights(to_host(nnx.state(FineTuning(two_layers, old, 0).model)), old.schema)
    with pytest.raises(js.SparseError, match=r"number_of_returns on another scale.*scaled_like"):
        FineTuning(two_layers, js.data.LabelledClouds.split(tmp_path / "new", 1.0)[0], 0).take(
            source
        )
    sets = js.data.LabelledClouds.split(tmp_path / "new", 1.0, scaled_like=old.schema)
    FineTuning(two_layers, sets[0], 0).take(source)
    assert sets[1].schema.mean["number_of_returns"] == pytest.approx(1.1, abs=0.01)


def test_a_released_run_starts_a_network_with_a_point_head():
    folder = Path(__file__).parent / "format_1/ended"
    factory = functools.partial(js.models.SPVCNN, width=0.04, point_head=True)
    old = train.load_run(folder)
    model = train.pretrained(factory, folder, named(old.schema.channels, "62"), freeze=["backbone"])
    assert set(nnx.state(model, nnx.Param)) == {"classifier", "point_head"}
    new, before = (to_host(nnx.state(m, nnx.Not(nnx.RngState))) for m in (model, old.model))
    for name, array in before.items():
        expected = array[..., [2, 0]] if name.startswith("classifier") else array
        np.testing.assert_array_equal(new[name], expected)
    with pytest.raises(js.SparseError, match="point_head starts anew"):
        FineTuning(factory, named("ab", "62"), 0).freeze(["point_head"], list(new))
    assert networks.name_of(json.loads((folder / "run.json").read_text())["model"]) == "spvcnn"


CACHED = """
import jax
from jaxsparse.commands import as_command, prepare_process
from pathlib import Path

with as_command():
    prepare_process()
    jax.jit(jax.numpy.cumsum)(jax.numpy.ones(3))
    (entry,) = Path(jax.config.jax_compilation_cache_dir).glob("jit_cumsum-*-cache")
    entry.write_bytes(entry.read_bytes()[:99])
    for _ in range(2):
        jax.clear_caches()
        jax.jit(jax.numpy.cumsum)(jax.numpy.ones(3))
        assert entry.stat().st_size > 99
"""


def test_a_cache_entry_that_was_cut_short_is_replaced(tmp_path):
    cache = {"JAX_COMPILATION_CACHE_DIR": str(tmp_path)}
    result = run_python("-c", CACHED, JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS="0", **cache)
    assert result.stderr.count("entry for jit_cumsum is damaged") == 1


def test_a_transformer_keeps_its_sizes_when_it_resumes_and_labels(command, monkeypatch):
    sizes = {"enc_depths": (1, 1), "dec_depths": (1,), "patch_size": 16}
    recipes = train.RECIPES["ptv3"]
    with monkeypatch.context() as patch:
        patch.setitem(recipes, "survey", dataclasses.replace(recipes["survey"], network=sizes))
        flags = "--voxel-size 1 --steps 30 --batch-size 1 --lovasz 1 --mix3d 0.5"
        command(f"train --model ptv3 --data data --out run {flags}")
    accuracy = records(Path("run"))[-1]["accuracy"]
    assert accuracy > 0.9
    command("train --out run --resume")
    assert train.load_run("run").model.patch_size == (16, 16)
    command("predict run data/b.las --out labelled")
    (written,) = Path("labelled").glob("*.las")
    assert np.mean(js.data.read(written).labels == js.data.read("data/b.las").labels) == accuracy
