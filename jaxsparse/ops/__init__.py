"""Functions on tensors."""

from jaxsparse.ops.conv import conv, conv_transpose
from jaxsparse.ops.gather_scatter import gather, scatter
from jaxsparse.ops.norm import moments
from jaxsparse.ops.point_voxel import devoxelize, splat, voxelize
from jaxsparse.ops.pool import avg_pool, broadcast, global_pool, max_pool, sum_pool
from jaxsparse.ops.remat import save_maps
from jaxsparse.ops.sets import lookup, prune, union

__all__ = [
    "avg_pool",
    "broadcast",
    "conv",
    "conv_transpose",
    "devoxelize",
    "gather",
    "global_pool",
    "lookup",
    "max_pool",
    "moments",
    "prune",
    "save_maps",
    "scatter",
    "splat",
    "sum_pool",
    "union",
    "voxelize",
]
