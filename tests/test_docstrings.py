"""The examples in the docstrings, and the site that is made of them."""

import doctest
import functools
import importlib
import inspect
import pathlib
import shutil

import jax
import numpy as np
import optax
import pytest
from flax import nnx

import jaxsparse as js
from jaxsparse import inference, nn, train
from tests import public_api
from tests.helpers import mesh_of, run_python
from tests.test_reference import Case

# As docs/reference/index.md lists them.
IMPORTS = {"functools": functools, "Path": pathlib.Path, "jax": jax, "jnp": jax.numpy, "np": np}
IMPORTS |= {"optax": optax, "nnx": nnx, "js": js, "inference": inference, "nn": nn, "train": train}

MODULES = [importlib.import_module(f"jaxsparse{suffix}") for suffix in public_api.MODULES]
PUBLIC = {f"{m.__name__}.{name}": getattr(m, name) for m in MODULES for name in m.__all__}
DEFINED = {path: value for path, value in PUBLIC.items() if callable(value)}
WITH_EXAMPLES = [
    pytest.param(path, marks=[pytest.mark.wheel] if "onnx" in path else [])
    for path, value in DEFINED.items()
    if ">>>" in (value.__doc__ or "")
]


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    """What the examples open: a run, a labelled scan, a data set and a checkpoint."""
    folder, rng = tmp_path_factory.mktemp("examples"), np.random.default_rng(0)
    scan, labels = rng.random((200, 4), np.float32) * np.float32([20, 20, 2, 1]), np.full(200, 40)
    for sequence in (0, 8, *range(11, 22)):
        for name, array in ("velodyne/000000.bin", scan), ("labels/000000.label", labels):
            (path := folder / f"KITTI/sequences/{sequence:02d}/{name}").parent.mkdir(parents=True)
            array.astype("f4" if array is scan else "u4").tofile(path)
            shutil.copy(path, folder / f"checked{path.suffix}")
    sets = [js.data.SemanticKITTI(folder / "KITTI", split) for split in ("train", "val")]
    model, settings = (
        nn.Linear(4, 19, rngs=nnx.Rngs(0)),
        train.Settings(steps=2, batch_size=1, voxel_size=1.0),
    )
    train.fit(model, optax.sgd(0.1), *sets, settings, mesh=mesh_of(1), out=folder / "RUN")
    case = Case("ptv3_segmenter")
    np.savez(folder / "ptv3.npz", **{k[6:]: v for k, v in case.items() if k.startswith("state/")})
    return folder


@pytest.mark.parametrize("path", WITH_EXAMPLES)
def test_an_example_gives_what_it_shows(path, files, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(files, tmp_path / "files"))
    example = doctest.DocTestParser().get_doctest(DEFINED[path].__doc__, IMPORTS, path, None, 0)
    failed, attempted = doctest.DocTestRunner(verbose=False).run(example)
    assert (failed, attempted > 0) == (0, True)


def test_every_public_name_has_a_docstring_and_each_function_and_layer_an_example():
    def is_lacking(value):
        needs_example = not inspect.isclass(value) or issubclass(value, nnx.Module)
        return not value.__doc__ or (needs_example and ">>>" not in value.__doc__)

    assert [path for path, value in DEFINED.items() if is_lacking(value)] == []


def test_the_site_builds_with_no_warning_and_has_every_public_name(tmp_path):
    run_python("-m", "mkdocs", "build", "--strict", "--site-dir", tmp_path)
    pages = "".join(p.read_text(encoding="utf-8") for p in tmp_path.glob("reference/*.html"))
    names = [path for path, value in PUBLIC.items() if not inspect.ismodule(value)]
    assert [path for path in names if f'id="{path}"' not in pages] == []
