"""The published forms of the network, and their sizes."""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

from jaxsparse.errors import SparseError
from jaxsparse.tensor.arguments import static_int


@dataclasses.dataclass(frozen=True)
class Variant:
    """One form.

    Attributes:
      enc_depths: the blocks of each level, finest first.
      enc_channels: likewise.
      dec_channels: likewise, without the coarsest level. Each has two blocks.
      head_width: the channels of a head.
      pretrained: Sonata's form: a dense stem, layer norm throughout, blocks that convolve their
        own input, and a curve's depth that is found anew at each level.
      early: Pointcept v1.5: a block convolves the last residual branch before it, and a curve's
        cube has no spare cell.
      rotary: whether attention has a rotary embedding.
    """

    enc_depths: tuple[int, ...]
    enc_channels: tuple[int, ...]
    dec_channels: tuple[int, ...]
    head_width: int = 16
    pretrained: bool = False
    early: bool = False
    rotary: bool = False


_PTV3 = Variant((2, 2, 2, 6, 2), (32, 64, 128, 256, 512), (64, 64, 128, 256))
_SONATA = Variant((3, 3, 3, 12, 3), (48, 96, 192, 384, 512), (64, 96, 192, 384), pretrained=True)
VARIANTS = {
    "ptv3": _PTV3,
    "ptv3-v1.5": dataclasses.replace(_PTV3, early=True),
    "ptv3-v1.6": _PTV3,
    "sonata": _SONATA,
    "concerto": _SONATA,
    "concerto-large": dataclasses.replace(_SONATA, enc_channels=(64, 128, 256, 512, 768)),
    "utonia": Variant(
        _SONATA.enc_depths,
        (54, 108, 216, 432, 576),
        (54, 108, 216, 432),
        head_width=18,
        pretrained=True,
        rotary=True,
    ),
}


class LevelSize(NamedTuple):
    blocks: int
    channels: int
    heads: int


def level_sizes(
    side: str,
    variant: Variant,
    width: float,
    levels: int | None,
    *given: Sequence[int] | None,
) -> list[LevelSize]:
    """Returns the "enc" or "dec" sizes, given the `_depths`, `_channels` and `_num_head` or None.

    Published sizes fill in, cut to the number of levels. `width` scales only those, by whole heads.
    """
    names = [f"{side}_{name}" for name in ("depths", "channels", "num_head")]
    depths, channels, heads = map(whole_numbers, given, names)
    published = variant.enc_channels if side == "enc" else variant.dec_channels
    fallback = len(published) if levels is None else levels
    count = next((len(own) for own in (depths, channels, heads) if own is not None), fallback)
    step = variant.head_width
    if depths is None:
        depths = variant.enc_depths[:count] if side == "enc" else (2,) * count
    if channels is None:
        channels = tuple(max(round(width * c / step), 1) * step for c in published[:count])
    if heads is None:
        heads = tuple(max(c // step, 1) for c in channels)
    if not len(depths) == len(channels) == len(heads):
        raise SparseError(
            f"{', '.join(names)} need one entry for each level; got {depths}, {channels}, {heads}"
        )
    sizes = list(map(LevelSize, depths, channels, heads))
    multiple = 6 if variant.rotary else 1
    if bad := [size for size in sizes if size.channels % (multiple * size.heads)]:
        raise SparseError(
            f"{bad[0].channels} channels do not split into {bad[0].heads} heads"
            + (" of a multiple of 6, as the rotary embedding needs" if variant.rotary else "")
        )
    return sizes


def whole_numbers(values: Any, name: str) -> tuple[int, ...] | None:
    if values is not None and not hasattr(values, "__len__"):
        raise SparseError(f"{name} must be a list, with an entry for each level; got {values!r}")
    return None if values is None else tuple(static_int(x, f"each of {name}", 1) for x in values)
