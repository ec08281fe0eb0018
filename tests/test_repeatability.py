import copy
import os
import pickle

import jax
import numpy as np
import pytest
from flax import nnx

import jaxsparse as js
from jaxsparse import nn
from tests.helpers import (
    assert_close,
    memory_in_use,
    normal,
    random_field,
    random_tensor,
    run_python,
)

linux_only = pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs Linux")


def small_model():
    rngs = nnx.Rngs(0)
    return nnx.Sequential(nn.Conv(3, 4, 3, rngs=rngs), nn.BatchNorm(4, rngs=rngs))


@linux_only
def test_bits_depend_on_neither_the_run_nor_the_threads():
    outputs = {
        run_python(
            "-m", "tests.digest", cores, 10, PJRT_NPROC=str(threads), JAXSPARSE_BACKEND="native"
        ).stdout
        for cores, threads in ((1, 1), (2, 2), (2, 8))
    }
    assert [len(output.split()) for output in outputs] == [2]


@linux_only
def test_feeding_a_result_back_keeps_memory_flat(rng):
    x, kernel = random_tensor(rng, 2000, 8, side=16), normal(rng, 3, 3, 3, 8, 8) / 20

    def after(rounds):
        nonlocal x
        for _ in range(rounds):
            x = js.conv(js.SparseTensor(x.feats, x.coords, batch_size=2), kernel)
        return memory_in_use()

    (arrays, memory), (arrays_later, memory_later) = after(50), after(1000)
    assert arrays_later <= arrays
    assert memory_later - memory < 16 * 2**20  # Keeping each round's features would add 61 MiB.


def test_a_deep_copy_is_equal_and_independent(rng):
    model, x = small_model(), random_tensor(rng)
    twin = copy.deepcopy(model)
    before = model(x).feats
    np.testing.assert_array_equal(twin(x).feats, before)
    twin.layers[0].kernel[...] *= -1
    np.testing.assert_array_equal(model(x).feats, before)
    assert_close(twin(x).feats, -before)


def test_tensors_survive_pickling(rng):
    for x in (random_tensor(rng, stride=(2, 4, 1)).with_capacities({4: 9}), random_field(rng)):
        y = pickle.loads(pickle.dumps(x))
        assert jax.tree.structure(y) == jax.tree.structure(x)
        jax.tree.map(np.testing.assert_array_equal, y, x)


def test_an_exported_model_runs_without_jaxsparse(rng, tmp_path):
    model, x = small_model(), random_tensor(rng)

    @jax.jit
    def forward(feats, coords):
        return nnx.clone(model)(js.SparseTensor(feats, coords, batch_size=2)).feats

    (tmp_path / "model").write_bytes(jax.export.export(forward)(x.feats, x.coords).serialize())
    np.savez(tmp_path / "in.npz", x.feats, x.coords)
    program = (
        "import jax, numpy as np; model = jax.export.deserialize(open('model', 'rb').read());"
        "np.save('out.npy', model.call(*np.load('in.npz').values()))"
    )
    run_python("-c", program, cwd=tmp_path)
    assert_close(np.load(tmp_path / "out.npy"), forward(x.feats, x.coords))
