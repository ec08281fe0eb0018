"""The single layers that are timed."""

from typing import Any

import numpy as np

import jaxsparse as js
from benchmarks import scan


def layer_inputs(cloud: js.data.PointCloud, channels: int, stride: int, backward: bool) -> Any:
    coords, rng = scan.voxels(cloud, stride).coords, np.random.default_rng(0)
    feats, grad = rng.standard_normal((2, len(coords), channels), np.float32)
    kernel = rng.standard_normal((3, 3, 3, channels, channels), np.float32)
    return coords, feats, kernel, grad if backward else None


# Channels, stride, with the backward pass; then a CPU's targets: speed-up, share of the ceiling.
LAYERS = (32, 1, False, 3, None), (96, 1, True, 1.7, None), (256, 8, True, 1.1, 0.75)


def layer_name(channels: int, stride: int, backward: bool) -> str:
    return f"3x3x3, {channels} channels, stride {stride}, forward{' and backward' * backward}"
