import pathlib

import jax.numpy as jnp
import numpy as np
import pytest

import jaxsparse as js
from jaxsparse.interop.files import as_numpy, read_state_dict

STATE = {"module.a": np.float32([[1, 2]]), "b": np.float32([0.5])}


def save(path):
    if path.suffix == ".NPZ":
        with open(path, "wb") as file:
            np.savez(file, **STATE)
    elif path.suffix == ".safetensors":
        pytest.importorskip("safetensors.numpy").save_file(
            STATE | {"b": STATE["b"].astype(jnp.bfloat16)}, path
        )
    else:
        torch = pytest.importorskip("torch")
        torch.save({"model": {k: torch.tensor(v).bfloat16() for k, v in STATE.items()}}, path)
    return path


@pytest.mark.parametrize(
    "name", ["w.NPZ", "w.safetensors", pytest.param("w.pth", marks=pytest.mark.wheel)]
)
def test_a_whole_file_reads_and_a_cut_one_is_named(tmp_path, name):
    path = save(tmp_path / name)
    state = read_state_dict(str(path))
    assert {k: as_numpy(v).tolist() for k, v in state.items()} == {"a": [[1, 2]], "b": [0.5]}
    whole = path.read_bytes()
    for length in (0, 5, len(whole) // 2, len(whole) - 3):
        path.write_bytes(whole[:length])
        with pytest.raises(js.SparseError, match=name):
            read_state_dict(path)


@pytest.mark.wheel
def test_pickled_code_is_not_run(tmp_path):
    class Touch:
        def __reduce__(self):
            return pathlib.Path.touch, (tmp_path / "touched",)

    np.savez(tmp_path / "w.npz", a=np.array(Touch()))
    with pytest.raises(js.SparseError, match="plain arrays"):
        read_state_dict(tmp_path / "w.npz")
    assert not (tmp_path / "touched").exists()
    pytest.importorskip("torch").save({"a": Touch()}, tmp_path / "w.pt")
    with pytest.raises(js.SparseError, match="more than weights"):
        read_state_dict(tmp_path / "w.pt")
    assert not (tmp_path / "touched").exists()


@pytest.mark.parametrize(
    ("source", "message"), [("w.bin", "must end in"), ("w.pt", "no such file"), ([], "a list")]
)
def test_other_sources(source, message):
    with pytest.raises(js.SparseError, match=message):
        read_state_dict(source)


def test_a_damaged_compressed_archive_is_named(tmp_path):
    np.savez_compressed(path := tmp_path / "w.npz", a=np.arange(1000.0))
    whole = path.read_bytes()
    path.write_bytes(whole[:60] + b"\xff" * 20 + whole[80:])
    with pytest.raises(js.SparseError, match=r"w\.npz is not an archive"):
        read_state_dict(path)
