"""Reading state dicts. No code in a file is ever run."""

import os
import pickle
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from jaxsparse.errors import SparseError
from jaxsparse.optional import needed

StateDict = str | os.PathLike[str] | Mapping[str, Any]
_WRAPPERS = ("model", "state_dict", "model_state")  # Where training scripts keep the weights.


def as_numpy(array: Any) -> np.ndarray:
    """Returns an array, or a PyTorch tensor on any device, as a NumPy array."""
    if hasattr(array, "detach"):
        array = array.detach().cpu()
        array = array.float() if array.is_floating_point() and array.element_size() < 4 else array
    return np.asarray(array)


def read_state_dict(source: StateDict) -> dict[str, Any]:
    """Returns the weights by name, without a checkpoint's other entries or `module.` prefixes."""
    state = _read(Path(source)) if isinstance(source, str | os.PathLike) else source
    if not isinstance(state, Mapping):
        raise SparseError(
            f"a state dict maps names to arrays, and this is a {type(state).__name__}"
        )
    state = next((state[key] for key in _WRAPPERS if isinstance(state.get(key), Mapping)), state)
    return {str(key).removeprefix("module."): value for key, value in state.items()}


def _read(path: Path) -> Any:
    readers = {".npz": _npz, ".safetensors": _safetensors, ".pt": _torch, ".pth": _torch}
    if path.suffix.lower() not in readers:
        raise SparseError(f"{path}: the name must end in one of {', '.join(readers)}")
    if not path.is_file():
        raise SparseError(f"{path}: there is no such file")
    return readers[path.suffix.lower()](path)


def _npz(path: Path) -> Any:
    try:
        with np.load(path) as arrays:
            return dict(arrays)
    except (ValueError, TypeError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise SparseError(f"{path} is not an archive of plain arrays ({error})") from None


def _safetensors(path: Path) -> Any:
    library = needed("safetensors", str(path))
    try:
        with library.safe_open(path, "numpy") as file:
            return {key: file.get_tensor(key) for key in file.keys()}  # noqa: SIM118
    except library.SafetensorError as error:
        raise SparseError(f"{path} is not a whole safetensors file ({error})") from None


def _torch(path: Path) -> Any:
    torch = needed("torch", str(path))
    if torch.__version__ < (2, 6):
        raise SparseError(f"reading {path} needs torch 2.6: older ones can be made to run its code")
    try:
        return torch.load(path, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError:
        raise SparseError(
            f"{path} holds more than weights, or is no PyTorch file. Reading the rest could run "
            "code, so save the state dict alone where you trust the file."
        ) from None
    except (RuntimeError, EOFError, OSError, LookupError) as error:
        raise SparseError(f"{path} is not a whole PyTorch file ({error})") from None
