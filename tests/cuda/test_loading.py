import re
import subprocess
import sys
import types

import jax
import jax.numpy as jnp
import pytest

import jaxsparse as js
from jaxsparse.kernels import cuda, native
from tests import emulator
from tests.cuda.test_lowering import LEFT_TO_XLA, calls, lowered


def built(driver, toolkit=12080, machine_code=(75, 80, 90), **attributes):
    defaults = {"interface": native.INTERFACE, "ffi_version": native.jaxlib_ffi_version()}
    return types.SimpleNamespace(
        driver_version=lambda: driver,
        toolkit_version=toolkit,
        machine_code=machine_code,
        ptx=max(machine_code),
        jaxlib_version="9.9.9",
        __file__="somewhere",
        **defaults | attributes,
    )


@pytest.mark.parametrize(
    ("module", "gpu", "message"),
    [
        (built(12000), 90, None),
        (built(12020), 89, None),
        (built(13000), 120, None),
        (built(12040), 120, "driver for CUDA 12.8, and this one runs up to 12.4"),
        (built(12040, toolkit=13000), 90, "driver for CUDA 13.0, and this one runs up to 12.4"),
        (built(13000), 70, "built for sm_75, sm_80, sm_90, and this GPU is sm_70"),
        (built(13000, machine_code=[86]), 80, "JAXSPARSE_CUDA_ARCHITECTURES=80"),
    ],
)
def test_drivers_and_architectures(module, gpu, message):
    if message is None:
        assert cuda.check_runs_on(module, [gpu]) is None
    else:
        with pytest.raises(js.BackendError, match=re.escape(message)):
            cuda.check_runs_on(module, [90, gpu])


def refuse(device):
    raise RuntimeError("no kernel image")


@pytest.fixture
def unloaded():
    for cached in (cuda.module, cuda.available):
        cached.cache_clear()
    yield
    for cached in (cuda.module, cuda.available):
        cached.cache_clear()


@pytest.mark.parametrize(
    ("module", "message"),
    [
        (None, "did not load.*nvcc"),
        (built(11080), "need a driver for CUDA 12.0"),
        (built(13000, load_kernels=refuse), "did not load on .*no kernel image"),
        (built(13000, interface=0), "other sources"),
        (built(13000, ffi_version=(9, 0)), "built for jaxlib 9.9.9"),
    ],
)
def test_an_unusable_module_warns_once_and_is_never_called(unloaded, monkeypatch, module, message):
    monkeypatch.setitem(sys.modules, "_jaxsparse_cuda", module)
    gpu = types.SimpleNamespace(compute_capability="9.0", local_hardware_id=0)
    monkeypatch.setattr(cuda, "local_gpus", lambda: [gpu])
    with js.backend("native"), pytest.warns(UserWarning, match=f"{message}.*portable") as warned:
        texts = [lowered(lambda n=n: js.moments(jnp.ones((n, 2)))) for n in (3, 4)]
    assert len(warned) == 1
    assert not any(map(calls, texts))


@pytest.fixture
def module():
    return cuda.module()


@pytest.mark.cuda_module
def test_the_module_loads_with_a_handler_for_each_kernel(module):
    with_handlers = set(emulator.kernels()) - {*LEFT_TO_XLA, "remaking_conv"}
    assert set(module.handlers()) - {"tile_order", "pair_lists"} == with_handlers
    assert module.ptx == max(module.machine_code)
    with js.backend("native"):
        assert calls(lowered(jax.jit(lambda: js.moments(jnp.ones((5, 2)))))) == {"cuda_moments"}


@pytest.mark.cuda_module
def test_every_kernel_is_listed_for_loading_ahead(module):
    dtypes, widths, packs = 3, 4, 2
    tiles = (2 * dtypes + 1) * widths  # Pipelined and multiply-adds in each type, and WMMA.
    products = 3 * tiles + dtypes * packs + 1  # With the sum of the parts, and the probe.
    by_rows = 8 * dtypes * packs  # Moments, sums, gather, three for scatter and two for argmax.
    depthwise = 2 * dtypes * packs + dtypes
    merges, maps = 3, 2 + 2 * 3 + 2 * 2  # Maps and inverses, three sorts, and two compactions.
    assert module.kernel_count == products + by_rows + depthwise + merges + maps
    with pytest.raises(RuntimeError, match="CUDA reports"):
        module.load_kernels(4096)


@pytest.mark.cuda_module
def test_the_module_needs_and_exports_nothing_of_nvidia(module):
    listing = subprocess.check_output(["readelf", "-dW", "--dyn-syms", module.__file__], text=True)
    needed = re.findall(r"NEEDED.*\[(.*)\]", listing)
    assert any(name.startswith("libc.") for name in needed)
    assert not [name for name in needed if re.match("libcu|libnv|libtorch", name)]
    assert not re.findall(r" _*cuda[A-Z]\w+", listing)
