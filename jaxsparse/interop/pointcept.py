"""Pointcept's checkpoints of Point Transformer V3 and its descendants, and their input."""

import functools
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from flax import nnx

from jaxsparse.cloud import PointCloud, normal_columns
from jaxsparse.data.normals import normals_of
from jaxsparse.data.plan import CapacityPlan
from jaxsparse.data.schema import channel_columns
from jaxsparse.data.terrain import colour_fractions
from jaxsparse.data.voxels import quantize
from jaxsparse.errors import SparseError
from jaxsparse.formats.columns import COLOURS
from jaxsparse.interop.files import StateDict, read_state_dict
from jaxsparse.interop.filling import fill
from jaxsparse.interop.kernels import spconv_kernel
from jaxsparse.interop.networks import Rules, renamed_slots
from jaxsparse.interop.preprocessing import SpvnasInput, joined_input
from jaxsparse.models import PointTransformerV3
from jaxsparse.models.ptv3.network import CELL
from jaxsparse.models.ptv3.variants import VARIANTS

_RULES: Rules = [
    (r"^stem", "embedding.stem"),
    (r"^(enc|dec)oder\.(\d+)", r"\1.\1\2"),
    (r"blocks\.", "block"),
    (r"cpe\.(conv|linear|norm)", lambda m: f"cpe.{('conv', 'linear', 'norm').index(m[1])}"),
    (r"attn\.norm", "norm1.0"),
    (r"mlp\.norm", "norm2.0"),
    (r"mlp\.fc", "mlp.0.fc"),
    (r"down\.layer", "down.proj"),
    (r"down\.norm", "down.norm.0"),
    (r"up\.(layer|norm)", lambda m: f"up.proj.{int(m[1] == 'norm')}"),
    (r"\.skip\.(layer|norm)", lambda m: f".up.proj_skip.{int(m[1] == 'norm')}"),
    (r"^classifier", "seg_head"),
    (r"kernel$", "weight"),
]
# The voxel size, by the number of inputs: LiDAR; colour and normal; position, colour and normal.
_VOXEL_SIZES = {4: 0.05, 6: 0.02, 9: 0.02}


class PointceptInput(SpvnasInput):
    """The result of `pointcept_input`: `points`, `labels` and `inverse`, as in `SpvnasInput`."""


def load_pointcept(model: PointTransformerV3, state_dict: StateDict) -> None:
    """`load_torchsparse` for a `PointTransformerV3`, from Pointcept, Sonata, Concerto or Utonia.

    A checkpoint of an encoder alone leaves the model's decoder and head as they are. No key shows
    the version of Pointcept, so the model's variant must name it: "ptv3-v1.5" for the released PTv3
    weights, and "ptv3-v1.6" for those of that or a later version.

    Examples:
      >>> model = js.models.PointTransformerV3(
      ...     6, 7, variant="ptv3-v1.6",
      ...     enc_depths=(2, 2, 2, 5, 2), enc_channels=(8, 12, 16, 24, 32),
      ...     enc_num_head=(1, 2, 2, 3, 4), dec_channels=(12, 12, 16, 24),
      ...     dec_num_head=(2, 2, 2, 3), rngs=nnx.Rngs(0),
      ... )
      >>> js.interop.load_pointcept(model, "ptv3.npz")
    """
    form = VARIANTS[_checked(model, "load_pointcept").variant]
    if model.variant == "ptv3":
        raise SparseError(
            "Pointcept's versions of PTv3 have the same keys, and compute different things. In "
            "place of ptv3, name the variant or --model ptv3-v1.5 for the released weights, or "
            "ptv3-v1.6 for those of that or a later version."
        )
    state = pointcept_state(state_dict)
    if form.rotary:
        if not any(key.endswith("rope.inv_freq") for key in state):
            raise SparseError("these weights have no rotary embedding, so they are not Utonia's")
        state = {key: value for key, value in state.items() if not key.endswith("rope.inv_freq")}
    stem = r"stem\.layer", "stem.linear" if form.pretrained else "stem.conv"
    slots = renamed_slots(model, [*_RULES, stem], lambda weight, **_: spconv_kernel(weight))
    if not has_part(state, "seg_head"):
        kept = ("embedding.", "enc.", *["dec."] * has_part(state, "dec"))
        slots = {key: slot for key, slot in slots.items() if key.startswith(kept)}
    fill(model, slots, state)


def pointcept_state(state_dict: StateDict) -> dict[str, Any]:
    """Returns the weights without their `backbone.` prefix, less what only pretraining uses."""
    state = {k.removeprefix("backbone."): v for k, v in read_state_dict(state_dict).items()}
    state.pop("embedding.mask_token", None)
    return state


def has_part(state: Mapping[str, Any], part: str) -> bool:
    return any(key.startswith(f"{part}.") for key in state)


def pointcept_input(
    model: PointTransformerV3,
    scans: PointCloud | Iterable[PointCloud],
    *,
    voxel_size: float | None = None,
    plan: CapacityPlan | None = None,
) -> PointceptInput:
    """Prepares scans as the published weights of this model's variant and inputs expect.

    Voxels count from the scan's least on each axis, and each keeps its first point and label.

    Args:
      model: with 4 inputs, it gets x, y, z from the sensor and `intensity` as a fraction. With 6,
        it gets colour and normal. With 9, it gets both after the position, with the scan centred
        in x and y and its floor at zero. Normals that a scan lacks are estimated.
      scans: one cloud or several, in metres, with features by the names that `js.data.read` gives.
      voxel_size: by default 0.05 with 4 inputs, and else 0.02.
      plan: as in `js.data.collate`.

    Examples:
      >>> model = js.models.PointTransformerV3(4, 19, width=0.25, rngs=nnx.Rngs(0))
      >>> scan = js.data.PointCloud(np.eye(3), [0.2, 0.5, 0.9], feature_names=["intensity"])
      >>> js.interop.pointcept_input(model, scan).points.feats.shape[1]
      4
    """
    inputs = _checked(model, "pointcept_input").stem.layer.in_features
    if inputs not in _VOXEL_SIZES:
        raise SparseError(f"the published weights take 4, 6 or 9 inputs, and this model {inputs}")
    size = _VOXEL_SIZES[inputs] if voxel_size is None else voxel_size
    thin = functools.partial(_thin, inputs=inputs, variant=model.variant, voxel_size=size)
    return PointceptInput(*joined_input(scans, thin, plan, "pointcept_input"))


def _checked(model: nnx.Module, name: str) -> PointTransformerV3:
    if not isinstance(model, PointTransformerV3):
        raise SparseError(f"{name} takes a PointTransformerV3, not a {type(model).__name__}")
    return model


def _thin(
    scan: PointCloud, inputs: int, variant: str, voxel_size: float
) -> tuple[PointCloud, np.ndarray]:
    xyz, form = scan.xyz, VARIANTS[variant]
    if inputs > 4 and len(scan):
        low, high = xyz.min(axis=0), xyz.max(axis=0)
        xyz = xyz - [*(low[:2] + high[:2]) / 2, low[2]]
    cells, first, inverse, _ = quantize(xyz, voxel_size)
    xyz, kept = xyz[first], colour_fractions(scan).select(first)
    try:
        given = np.column_stack(channel_columns(["intensity"] if inputs == 4 else COLOURS, kept))
    except SparseError as error:
        raise SparseError(f"a scan cannot be used: {error}") from None
    if inputs == 4:
        features = [xyz, given / 255 if given.max(initial=0) > 1 else given]
    else:
        assert kept.features is not None
        own = normal_columns(kept)
        normals = kept.features[:, own[0]] if own else normals_of(xyz)
        position = [xyz * (CELL / voxel_size if form.rotary else 1)] * (inputs == 9)
        features = [*position, 2 * given - 1 if form.early else given, normals]
    places = xyz / voxel_size - (cells.min(axis=0) if len(cells) else 0)
    return PointCloud(places, np.column_stack(features).astype(np.float32), kept.labels), inverse
