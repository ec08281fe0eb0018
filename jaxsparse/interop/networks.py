"""Loading the published networks' state dicts into our models."""

import re
from collections.abc import Callable, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from flax import nnx

from jaxsparse import models
from jaxsparse.errors import SparseError
from jaxsparse.interop.files import Source, as_numpy, read_state_dict
from jaxsparse.interop.kernels import minkowski_kernel, spconv_kernel, torchsparse_kernel
from jaxsparse.messages import some
from jaxsparse.models.indoor import IndoorUNet

# Substitutions that turn the path of one of our variables into their key, applied in order.
Rules = Sequence[tuple[str, str | Callable[[Any], str]]]
Converter = Callable[[Any, tuple[int, ...]], np.ndarray]

_NORM: Rules = [(r"\.scale$", ".weight"), (r"\.(mean|var)$", r".running_\1")]
_SPVNAS: Rules = [
    (r"^stem\.(\d)\.(layer|norm)", lambda m: f"stem.{3 * int(m[1]) + (m[2] == 'norm')}"),
    (r"^stages\.(\d)\.blocks\.(\d)", lambda m: f"stage{int(m[1]) + 1}.{int(m[2]) + 1}"),
    (r"^(stage|up)s\.(\d)", lambda m: f"{m[1]}{int(m[2]) + 1}"),
    (r"resample", "0.net"),
    (r"blocks", "1"),
    (r"second\.layer", "net.3"),
    (r"second\.norm", "net.4"),
    (r"first", "net"),
    (r"shortcut", "downsample"),
    (r"^classifier", "classifier.layer"),
    (r"^((classifier|point_transforms).*)kernel", r"\1weight"),
    (r"layer", "0"),
    (r"norm", "1"),
]
_MINKOWSKI_UNET: Rules = [
    (r"^stem\.0\.layer", "conv0p1s1"),
    (r"^stem\.0\.norm", "bn0.bn"),
    (r"^stages\.(\d)\.resample\.layer", lambda m: f"conv{int(m[1]) + 1}p{2 ** int(m[1])}s2"),
    (r"^stages\.(\d)\.resample\.norm", lambda m: f"bn{int(m[1]) + 1}.bn"),
    (r"^ups\.(\d)\.resample\.layer", lambda m: f"convtr{int(m[1]) + 4}p{16 >> int(m[1])}s2"),
    (r"^ups\.(\d)\.resample\.norm", lambda m: f"bntr{int(m[1]) + 4}.bn"),
    (r"^(stages|ups)\.(\d)\.blocks", lambda m: f"block{int(m[2]) + (5 if m[1] == 'ups' else 1)}"),
    (r"(first|second)\.layer", lambda m: f"conv{1 + (m[1] == 'second')}"),
    (r"(first|second)\.norm", lambda m: f"norm{1 + (m[1] == 'second')}.bn"),
    (r"shortcut\.layer", "downsample.0"),
    (r"shortcut\.norm", "downsample.1.bn"),
    (r"^classifier", "final"),
]
_MINKOWSKI_FCNN: Rules = [
    (r"^((stem|head\.\d)\.layer|classifier)", r"\1.linear"),
    (r"linear\.kernel", "linear.weight"),
    (r"^stem", "mlp1"),
    (r"^stages\.(\d)", lambda m: f"conv{int(m[1]) + 1}"),
    (r"^embed", "conv5"),
    (r"^head\.(\d)", lambda m: f"final.{2 * int(m[1])}"),
    (r"^classifier", "final.3"),
    (r"layer", "0"),
    (r"norm", "1.bn"),
]
_RIGID_FLOW: Rules = [
    (r"^backbone\.down\.(\d)\.([a-z]+)", lambda m: f"encoder.{m[2]}{int(m[1]) + 1}"),
    (r"^backbone\.up\.(\d)\.([a-z]+)", lambda m: f"decoder.{m[2]}{4 - int(m[1])}_tr"),
    (r"^backbone\.mix", "decoder.conv1_tr"),
    (r"^backbone", "decoder"),
    (r"convs\.(\d)", lambda m: f"conv{int(m[1]) + 1}"),
    (r"^refiner", "flow_refiner"),
    (r"^foreground\.hidden", "seg_decoder.seg_head_1"),
    (r"^foreground\.norm", "seg_decoder.norm_1"),
    (r"^foreground\.final", "seg_decoder.seg_head_2"),
    (r"^(alpha|beta)$", r"ego_motion_decoder.\1"),
]
_OPENPCDET: Rules = [
    (r"^stem\.0", "conv_input"),
    (r"^stem\.1", "conv1.0"),
    (r"^stages\.3\.0", "conv_out"),
    (r"^stages\.(\d)", lambda m: f"conv{int(m[1]) + 2}"),
    (r"layer\.kernel", "0.weight"),
    (r"norm", "1"),
]


def load_torchsparse(model: nnx.Module, state_dict: Source) -> None:
    """Loads the weights of spvnas's `SPVCNN` or `MinkUNet` into ours, in place.

    Args:
      model: of the same width and numbers of inputs and classes.
      state_dict: arrays or tensors by name, a checkpoint that holds them, or the path of a
        `.safetensors`, `.pt`, `.pth` or `.npz` file.

    Raises:
      SparseError: naming the keys that are missing, extra or misshapen. The model is untouched.
    """
    if not isinstance(model, models.SPVCNN | models.MinkUNet):
        raise _unknown(model, "an SPVCNN or a MinkUNet", "torchsparse")
    state = read_state_dict(state_dict)
    if isinstance(model, models.MinkUNet):  # Its checkpoints carry a point branch that never ran.
        state = {k: v for k, v in state.items() if not k.startswith("point_transforms.")}
    _load(model, state, _SPVNAS, torchsparse_kernel)


def load_minkowski(model: nnx.Module, state_dict: Source) -> None:
    """`load_torchsparse` for MinkowskiEngine's `MinkUNet14`, 18 and 34, `FCNN` and `SplatFCNN`.

    It also loads Rigid3DSceneFlow's weights into a `SceneFlow`.
    """
    known = {
        IndoorUNet: _MINKOWSKI_UNET,
        models.FCNN: _MINKOWSKI_FCNN,
        models.SceneFlow: _RIGID_FLOW,
    }
    rules = next((rules for kind, rules in known.items() if isinstance(model, kind)), None)
    if rules is None:
        raise _unknown(model, "a MinkUNet14, 18 or 34, an FCNN or a SceneFlow", "minkowski")
    _load(model, read_state_dict(state_dict), rules, minkowski_kernel)


def load_spconv(model: nnx.Module, state_dict: Source) -> None:
    """`load_torchsparse` for a `VoxelBackbone`, from OpenPCDet with any version of spconv.

    Of a whole detector's weights, it takes those under `backbone_3d`.
    """
    if not isinstance(model, models.VoxelBackbone):
        raise _unknown(model, "a VoxelBackbone", "spconv")
    state, prefix = read_state_dict(state_dict), "backbone_3d."
    state = {k.removeprefix(prefix): v for k, v in state.items() if k.startswith(prefix)} or state
    # Only a layer whose channel counts differ shows the layout.
    last = as_numpy(state.get("conv2.0.0.weight")).shape[-2:]
    layout = "SIO" if last == (16, 32) else "SOI" if last == (32, 16) else "OSI"
    _load(model, state, _OPENPCDET, lambda weight, _: spconv_kernel(weight, layout=layout))


def _unknown(model: Any, known: str, library: str) -> SparseError:
    return SparseError(
        f"load_{library} takes {known}, not a {type(model).__name__}. For a model of your own, "
        f"convert each kernel with js.interop.{library}_kernel."
    )


def _load(model: nnx.Module, state: dict[str, Any], rules: Rules, convert: Converter) -> None:
    variables = {}
    for path, variable in nnx.to_flat_state(nnx.state(model, (nnx.Param, nnx.BatchStat))):
        key = ".".join(map(str, path))
        for pattern, replacement in (*rules, *_NORM):
            key = re.sub(pattern, replacement, key)
        variables[key] = variable

    values, misshapen = {}, []
    for key in variables.keys() & state.keys():
        stored, shape = as_numpy(state[key]), variables[key].shape
        value = _converted(key, stored, shape, convert)
        if value is None or value.shape != shape:
            misshapen.append(f"{key} of shape {stored.shape}")
        else:
            values[key] = jnp.asarray(value, variables[key].dtype)
    extra = [k for k in state.keys() - variables.keys() if not k.endswith("num_batches_tracked")]
    found = {"missing": variables.keys() - state.keys(), "extra": extra, "misshapen": misshapen}
    if problems := [
        f"{len(keys)} {kind}: {some(sorted(keys), 8)}" for kind, keys in found.items() if keys
    ]:
        raise SparseError(
            f"the weights do not fit this {type(model).__name__}. " + ". ".join(problems)
        )
    for key, variable in variables.items():
        variable[...] = values[key]


def _converted(
    key: str, stored: np.ndarray, shape: tuple[int, ...], convert: Converter
) -> np.ndarray | None:
    if len(shape) > 2:
        try:
            return convert(stored, shape[:-2])
        except SparseError:
            return None
    if len(shape) == 1 and stored.shape == (1, *shape):  # MinkowskiEngine's biases.
        return stored[0]
    return stored.T if key.endswith("weight") else stored
