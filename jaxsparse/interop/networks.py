"""Loading other libraries' state dicts into the published networks, or into ports of one's own."""

import functools
import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from flax import nnx

from jaxsparse import models
from jaxsparse.errors import SparseError
from jaxsparse.interop import ported
from jaxsparse.interop.files import StateDict, as_numpy, read_state_dict
from jaxsparse.interop.filling import Slot, fill
from jaxsparse.interop.kernels import minkowski_kernel, spconv_kernel, torchsparse_kernel
from jaxsparse.models.indoor import IndoorUNet

# Substitutions that turn the path of one of our variables into their key, applied in order.
Rules = Sequence[tuple[str, str | Callable[[Any], str]]]
Converter = Callable[..., np.ndarray]  # Of a stored kernel and its `kernel_size`.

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


def load_torchsparse(model: nnx.Module, state_dict: StateDict) -> None:
    """Loads TorchSparse weights into a model, in place.

    Args:
      model: an `SPVCNN` or `MinkUNet` for spvnas's, of the same width and numbers of inputs and
        classes. Or a module of your own whose layers have the attribute names that they had
        there; the key of a `nnx.Sequential`'s layer is its number.
      state_dict: arrays or tensors by name, a checkpoint that holds them, or the path of a
        `.safetensors`, `.pt`, `.pth` or `.npz` file.

    Raises:
      SparseError: naming the keys that are missing, extra or misshapen. The model is untouched.

    Examples:
      >>> model = nnx.Sequential(nn.Conv(4, 16, 3, use_bias=False, rngs=nnx.Rngs(0)), nn.relu)
      >>> js.interop.load_torchsparse(model, {"0.kernel": np.ones((27, 4, 16))})
      >>> float(model.layers[0].kernel[...].mean())
      1.0
    """
    if not isinstance(model, models.SPVCNN | models.MinkUNet):
        _require_own(model, "an SPVCNN, a MinkUNet", "torchsparse")
        return _load_ported(model, state_dict, ported.from_torchsparse)
    state = read_state_dict(state_dict)
    if isinstance(model, models.MinkUNet):  # Its checkpoints carry a point branch that never ran.
        state = {k: v for k, v in state.items() if not k.startswith("point_transforms.")}
    _load(model, state, _SPVNAS, torchsparse_kernel)


def load_minkowski(model: nnx.Module, state_dict: StateDict) -> None:
    """`load_torchsparse` for MinkowskiEngine's `MinkUNet14`, 18 and 34, `FCNN` and `SplatFCNN`.

    It also loads Rigid3DSceneFlow's weights into a `SceneFlow`. In a module of your own, each
    convolution must have MinkowskiEngine's padding.

    Examples:
      >>> conv = nn.Conv(4, 16, 3, use_bias=False, rngs=nnx.Rngs(0))
      >>> js.interop.load_minkowski(conv, {"kernel": np.ones((27, 4, 16))})
      >>> float(conv.kernel[...].mean())
      1.0
    """
    known = {
        IndoorUNet: _MINKOWSKI_UNET,
        models.FCNN: _MINKOWSKI_FCNN,
        models.SceneFlow: _RIGID_FLOW,
    }
    rules = next((rules for kind, rules in known.items() if isinstance(model, kind)), None)
    if rules is None:
        _require_own(model, "a MinkUNet14, 18 or 34, an FCNN, a SceneFlow", "minkowski")
        ported.require_minkowski_padding(model)
        return _load_ported(model, state_dict, ported.from_minkowski)
    _load(model, read_state_dict(state_dict), rules, minkowski_kernel)


def load_spconv(model: nnx.Module, state_dict: StateDict) -> None:
    """`load_torchsparse` for a `VoxelBackbone`, from OpenPCDet with any version of spconv.

    Of a whole detector's weights, it takes those under `backbone_3d`. For a module of your own,
    the weights must have the layout of spconv 2.2 and newer.

    Examples:
      >>> conv = nn.Conv(4, 16, 3, use_bias=False, rngs=nnx.Rngs(0))
      >>> js.interop.load_spconv(conv, {"weight": np.ones((16, 3, 3, 3, 4))})
      >>> float(conv.kernel[...].mean())
      1.0
    """
    if not isinstance(model, models.VoxelBackbone):
        _require_own(model, "a VoxelBackbone", "spconv")
        return _load_ported(model, state_dict, ported.from_spconv)
    state, prefix = read_state_dict(state_dict), "backbone_3d."
    state = {k.removeprefix(prefix): v for k, v in state.items() if k.startswith(prefix)} or state
    # Only a layer whose channel counts differ shows the layout.
    last = as_numpy(state.get("conv2.0.0.weight")).shape[-2:]
    layout = "SIO" if last == (16, 32) else "SOI" if last == (32, 16) else "OSI"
    _load(model, state, _OPENPCDET, lambda weight, **_: spconv_kernel(weight, layout=layout))


def _require_own(model: Any, known: str, library: str) -> None:
    networks = tuple(getattr(models, name) for name in models.__all__)
    if isinstance(model, networks) or not isinstance(model, nnx.Module):
        raise SparseError(
            f"load_{library} takes {known} or a Flax NNX module of your own, not a "
            f"{type(model).__name__}. js.interop.{library}_kernel converts a single kernel."
        )


def _load_ported(model: nnx.Module, state_dict: StateDict, convert: ported.Converter) -> None:
    state = read_state_dict(state_dict)
    fill(model, ported.slots_by_path(model, state, convert), state)


def _load(model: nnx.Module, state: dict[str, Any], rules: Rules, convert: Converter) -> None:
    fill(model, renamed_slots(model, rules, convert), state)


def renamed_slots(model: nnx.Module, rules: Rules, convert: Converter) -> dict[str, Slot]:
    """Returns a slot for each parameter and running statistic, under its key by the rules."""
    slots = {}
    for path, variable in nnx.to_flat_state(nnx.state(model, (nnx.Param, nnx.BatchStat))):
        key, window = ".".join(map(str, path)), variable.shape[:-2]
        for pattern, replacement in (*rules, *_NORM):
            key = re.sub(pattern, replacement, key)
        slots[key] = Slot(
            variable, functools.partial(convert, kernel_size=window) if window else None
        )
    return slots
