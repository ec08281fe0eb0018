"""A U-Net of transformer blocks, which attend within patches along space-filling curves."""

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from flax.typing import Dtype

from jaxsparse import ops
from jaxsparse.errors import SparseError
from jaxsparse.extend import require_tensor
from jaxsparse.models.arguments import records_arguments
from jaxsparse.models.blocks import LayerFactory, PointHead, classified
from jaxsparse.models.ptv3.layers import Block, CurveShuffle, Projection, TransformerFactory
from jaxsparse.models.ptv3.variants import VARIANTS, LevelSize, level_sizes, whole_numbers
from jaxsparse.ops.curves import bit_length, cells_from
from jaxsparse.tensor import SparseTensor, Tensor, TensorField, cat
from jaxsparse.tensor.arguments import one_of

CELL = 0.01  # The side of an input voxel, for the rotary embedding.


class _Geometry(NamedTuple):
    """What a level's blocks share, in the encoder and the decoder."""

    patches: Callable[[int], ops.Patches]  # By a block's number, modulo 4.
    positions: jax.Array | None


class EncoderLevel(nnx.Module):
    """The step down from the finer level, if there is one, and the blocks."""

    def __init__(
        self,
        finer: int | None,
        size: LevelSize,
        rates: Iterator[float],
        factory: TransformerFactory,
    ) -> None:
        self.down = nnx.data(None)
        if finer is not None:
            self.down = Projection(factory.linear(finer, size.channels), factory)
        self.blocks = nnx.List([Block(size, next(rates), factory) for _ in range(size.blocks)])


class DecoderLevel(nnx.Module):
    """The step up from the coarser level onto the encoder's voxels, and the blocks."""

    def __init__(
        self,
        coarser: int,
        skip: int,
        size: LevelSize,
        rates: Iterator[float],
        factory: TransformerFactory,
    ) -> None:
        self.up = Projection(factory.linear(coarser, size.channels), factory)
        self.skip = Projection(factory.linear(skip, size.channels), factory)
        own = [next(rates) for _ in range(size.blocks)]
        self.blocks = nnx.List([Block(size, rate, factory) for rate in reversed(own)])


class PointTransformerV3(nnx.Module):
    """Point Transformer V3. It has 46,159,507 parameters for 4 inputs and 19 classes.

    Lists have an entry for each level, finest first, and default to the variant's published sizes.
    The decoder has one level fewer than the encoder.

    Args:
      in_features: the input's channels.
      num_classes: the output's channels.
      variant: "ptv3", or "ptv3-v1.6" by its version; "ptv3-v1.5", which trained the released PTv3
        weights; "sonata", "concerto", "concerto-large" or "utonia".
      enc_depths: the encoder's blocks.
      enc_channels: its channels.
      enc_num_head: its heads. By default each has 16 channels, or Utonia's 18.
      dec_depths: the decoder's blocks. With `()` there is no decoder, and a voxel's features are
        those of all the levels side by side.
      dec_channels: its channels.
      dec_num_head: its heads.
      patch_size: the rows of a patch: an int, or one for each level of the encoder.
      drop_path: the rate of `nn.DropPath` in the coarsest blocks. It falls to 0 in the finest.
      shuffle_orders: in training, each level takes the four curves in a random order.
      depth_from: "sample" sizes the curves for each sample. "batch" sizes them for the largest on
        the device, as the authors do, so that a result depends on the other samples.
      width: scales the channels that are not given, by whole heads.
      point_head: as in `MinkUNet`.
      dtype: likewise.
      remat: likewise.

    Examples:
      >>> model = js.models.PointTransformerV3(4, 19, width=0.25, rngs=nnx.Rngs(0))
      >>> model.num_features, model.classifier.out_features
      (16, 19)
    """

    @records_arguments
    def __init__(
        self,
        in_features: int,
        num_classes: int,
        *,
        variant: str = "ptv3",
        enc_depths: Sequence[int] | None = None,
        enc_channels: Sequence[int] | None = None,
        enc_num_head: Sequence[int] | None = None,
        dec_depths: Sequence[int] | None = None,
        dec_channels: Sequence[int] | None = None,
        dec_num_head: Sequence[int] | None = None,
        patch_size: int | Sequence[int] = 1024,
        drop_path: float = 0.3,
        shuffle_orders: bool = True,
        depth_from: str = "sample",
        width: float = 1.0,
        point_head: bool = False,
        dtype: Dtype | None = None,
        remat: bool = False,
        rngs: nnx.Rngs,
    ) -> None:
        one_of(variant, "variant", tuple(VARIANTS))
        one_of(depth_from, "depth_from", ("sample", "batch"))
        if not 0 < width < math.inf:
            raise SparseError(f"width must be a positive number, not {width}")
        if not 0 <= drop_path < 1:
            raise SparseError(f"drop_path must be at least 0 and below 1, not {drop_path}")
        form = VARIANTS[variant]
        enc = level_sizes("enc", form, width, None, enc_depths, enc_channels, enc_num_head)
        dec = level_sizes("dec", form, width, len(enc) - 1, dec_depths, dec_channels, dec_num_head)
        each = patch_size if np.ndim(patch_size) else [patch_size] * len(enc)
        self.patch_size = whole_numbers(each, "patch_size") or ()
        if not enc or len(self.patch_size) != len(enc) or len(dec) not in (0, len(enc) - 1):
            raise SparseError(
                f"an encoder of {len(enc)} levels needs as many patch sizes, and a decoder of one "
                f"level fewer or none; got {len(self.patch_size)} and {len(dec)}"
            )
        self.variant, self.depth_from = variant, depth_from

        factory, first = TransformerFactory(form, rngs, dtype, remat), enc[0].channels
        if form.pretrained:
            self.stem = Projection(factory.linear(in_features, first), factory)
        else:
            self.stem = Projection(factory.conv(in_features, first, 5, use_bias=False), factory)
        rates, finer = _rates(enc, drop_path), [None, *(size.channels for size in enc)]
        self.encoder = nnx.List(
            [EncoderLevel(finer[i], size, rates, factory) for i, size in enumerate(enc)]
        )
        rates, coarser = _rates(dec, drop_path), [size.channels for size in (*dec[1:], enc[-1])]
        self.decoder = nnx.List(
            [
                DecoderLevel(coarser[i], enc[i].channels, s, rates, factory)
                for i, s in enumerate(dec)
            ]
        )
        self.shuffle = CurveShuffle(shuffle_orders, rngs)
        self._channels = dec[0].channels if dec else sum(size.channels for size in enc)
        self.classifier = factory.linear(self._channels, num_classes)
        self.point_head = nnx.data(None)
        if point_head:
            sizes = self._channels + in_features, max(self._channels, 32), num_classes
            self.point_head = PointHead(*sizes, LayerFactory(rngs, dtype))

    def __call__(self, x: Any, *, positions: Any = None) -> Any:
        """Maps voxels or points [N, in_features] to logits [N, num_classes] in the same rows.

        Points are averaged into voxels. `positions` is that of `features`.
        """
        return classified(self, self.features(x, positions=positions), x)

    @property
    def num_features(self) -> int:
        """The channels of `features`."""
        return self._channels

    def features(self, x: Any, *, positions: Any = None) -> Any:
        """Maps voxels or points [N, in_features] to the head's input [N, num_features].

        `positions` [N, 3] are for Utonia's rotary embedding, and get no gradient. By default they
        are those of x, scaled so that a voxel's side is 0.01.
        """
        require_tensor(x, Tensor, "PointTransformerV3")
        places = None
        if VARIANTS[self.variant].rotary:
            if positions is None:
                positions = CELL * (cells_from(x) + x.layout.places % 1)
            places = x.replace(feats=jax.lax.stop_gradient(jnp.asarray(positions, jnp.float32)))
        elif positions is not None:
            raise SparseError(f"positions are for a rotary embedding, which {self.variant} lacks")
        if not isinstance(x, TensorField):
            return self._run(x, places)
        voxels = ops.voxelize(x)
        places = None if places is None else ops.voxelize(places, onto=voxels)
        return ops.devoxelize(self._run(voxels, places), x)

    def _run(self, x: SparseTensor, places: SparseTensor | None) -> SparseTensor:
        pretrained = VARIANTS[self.variant].pretrained
        x, depth, skips = self.stem(x), self._depth(x), []
        for level, size in zip(self.encoder, self.patch_size, strict=True):
            if level.down is not None:
                x = level.down(x, pool=True)
                depth = self._depth(x) if pretrained else depth - 1
                places = None if places is None else ops.avg_pool(places, 2, 2, onto=x)
            cut = functools.partial(_patches, x, size, depth, self.shuffle.curves())
            geometry = _Geometry(functools.cache(cut), None if places is None else places.feats)
            x = self._blocks(level.blocks, x, x, geometry)
            skips.append((x, geometry))
        for i, (skip, geometry) in reversed(list(enumerate(skips[:-1]))):
            if len(self.decoder) == 0:
                x = cat([skip, ops.unpool(x, 2, onto=skip)])
                continue
            decoder = self.decoder[i]
            own = decoder.skip(skip)
            x = own + ops.unpool(decoder.up(x), 2, onto=skip)
            x = self._blocks(decoder.blocks, x, x if pretrained else own, geometry)
        return x

    def _blocks(
        self, blocks: Any, x: SparseTensor, convolved: SparseTensor, geometry: _Geometry
    ) -> SparseTensor:
        for i, block in enumerate(blocks):
            x, last = block(x, convolved, geometry.patches(i % 4), geometry.positions)
            convolved = last if VARIANTS[self.variant].early else x
        return x

    def _depth(self, x: SparseTensor) -> jax.Array:
        largest = jax.ops.segment_max(cells_from(x).max(axis=1), x.batch, x.batch_size)
        largest = largest.max() if self.depth_from == "batch" else largest
        return bit_length(largest if VARIANTS[self.variant].early else largest + 1)


def _rates(levels: Sequence[LevelSize], highest: float) -> Iterator[float]:
    return iter(np.linspace(0, highest, sum(level.blocks for level in levels)).tolist())


def _patches(x: SparseTensor, size: int, depth: jax.Array, curves: Any, i: int) -> ops.Patches:
    return ops.patches(x, size, ops.curve_order(x, curves[i], depth=depth))
