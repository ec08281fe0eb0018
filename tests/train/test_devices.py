import types

import jax
import pytest

import jaxsparse as js
from jaxsparse.train import make_mesh


@pytest.fixture(autouse=True)
def _keep_xla_flags(monkeypatch):
    monkeypatch.setenv("XLA_FLAGS", "")


def test_a_machine_without_accelerators_says_so(capsys):
    assert make_mesh(8).shape == {"data": 8}
    assert capsys.readouterr().out == "No accelerator found: using 8 CPU devices.\n"


def test_too_few_accelerators(monkeypatch):
    gpu = types.SimpleNamespace(platform="gpu", device_kind="Some GPU")
    monkeypatch.setattr(jax, "devices", lambda platform: [gpu, gpu])
    with pytest.raises(js.SparseError, match=r"has 2 \(Some GPU\).*--platform cpu"):
        make_mesh(8)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [((9,), "already started"), ((0,), "at least 1"), ((1, "tpu"), "--platform cpu")],
)
def test_bad_requests(arguments, message):
    with pytest.raises(js.SparseError, match=message):
        make_mesh(*arguments)
