"""MinkUNet14, 18 and 34, as Choy et al. (CVPR 2019) trained them on room scans."""

from collections.abc import Mapping
from typing import ClassVar

from flax import nnx
from flax.typing import Dtype

from jaxsparse.models.arguments import records_arguments
from jaxsparse.models.blocks import LayerFactory
from jaxsparse.models.minkunet import CHANNELS, UNet, UNetSizes
from jaxsparse.tensor.arguments import one_of

Widths = tuple[int, ...]
_SHALLOW = {"A": (128, 128, 96, 96), "B": (128,) * 4, "D": (384,) * 4}


class IndoorUNet(UNet):
    """A `MinkUNet` with a 5x5x5 stem, and other depths and decoder widths.

    The arguments are `MinkUNet`'s, and `variant`, the letter in MinkowskiEngine's class name.
    """

    _depths: ClassVar[Widths]
    _variants: ClassVar[Mapping[str, Widths]]

    @records_arguments
    def __init__(
        self,
        in_features: int,
        num_classes: int,
        *,
        variant: str | None = None,
        width: float = 1.0,
        point_head: bool = False,
        dtype: Dtype | None = None,
        remat: bool = False,
        rngs: nnx.Rngs,
    ) -> None:
        channels = CHANNELS
        if variant is not None:
            one_of(variant, "variant", sorted(self._variants))
            channels = CHANNELS[:5] + self._variants[variant]
        factory, sizes = (
            LayerFactory(rngs, dtype, remat, 0.98),
            UNetSizes((5,), self._depths, channels),
        )
        super().__init__(in_features, num_classes, width, factory, sizes, point_head)


class MinkUNet14(IndoorUNet):
    """One residual block in each stage and up. Its variants are A to D.

    The arguments are `MinkUNet`'s, and `variant`.

    Examples:
      >>> model = js.models.MinkUNet14(3, 20, variant="A", width=0.125, rngs=nnx.Rngs(0))
      >>> model.num_features, model.classifier.out_features
      (12, 20)
    """

    _depths = (1,) * 8
    _variants: ClassVar = _SHALLOW | {"C": (192, 192, 128, 128)}


class MinkUNet18(IndoorUNet):
    """Two residual blocks in each stage and up. Its variants are A, B and D.

    The arguments are `MinkUNet`'s, and `variant`.

    Examples:
      >>> model = js.models.MinkUNet18(3, 20, width=0.125, rngs=nnx.Rngs(0))
      >>> model.num_features, model.classifier.out_features
      (12, 20)
    """

    _depths = (2,) * 8
    _variants: ClassVar = _SHALLOW


class MinkUNet34(IndoorUNet):
    """23 residual blocks. Its variants are A to C, and C is the same as none.

    The arguments are `MinkUNet`'s, and `variant`.

    Examples:
      >>> model = js.models.MinkUNet34(3, 20, width=0.125, rngs=nnx.Rngs(0))
      >>> model.num_features, model.classifier.out_features
      (12, 20)
    """

    _depths = (2, 3, 4, 6, 2, 2, 2, 2)
    _variants: ClassVar = {"A": (256, 128, 64, 64), "B": (256, 128, 64, 32), "C": CHANNELS[5:]}


class MinkUNet34C(MinkUNet34):
    """The ScanNet network. It has 37,856,052 parameters for 3 inputs and 20 classes.

    The arguments are `MinkUNet`'s.

    Examples:
      >>> model = js.models.MinkUNet34C(3, 20, width=0.125, rngs=nnx.Rngs(0))
      >>> model.num_features, model.classifier.out_features
      (12, 20)
    """

    @records_arguments
    def __init__(
        self,
        in_features: int,
        num_classes: int,
        *,
        width: float = 1.0,
        point_head: bool = False,
        dtype: Dtype | None = None,
        remat: bool = False,
        rngs: nnx.Rngs,
    ) -> None:
        super().__init__(
            in_features,
            num_classes,
            variant="C",
            width=width,
            point_head=point_head,
            dtype=dtype,
            remat=remat,
            rngs=rngs,
        )
