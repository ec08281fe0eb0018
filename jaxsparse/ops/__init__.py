"""Functions on tensors."""

from jaxsparse.ops.conv import conv, conv_transpose
from jaxsparse.ops.gather_scatter import gather, scatter
from jaxsparse.ops.norm import moments
from jaxsparse.ops.point_voxel import devoxelize, voxelize
from jaxsparse.ops.remat import save_maps

__all__ = [
    "conv",
    "conv_transpose",
    "devoxelize",
    "gather",
    "moments",
    "save_maps",
    "scatter",
    "voxelize",
]
