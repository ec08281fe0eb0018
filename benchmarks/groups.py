"""Depthwise and grouped layers, beside the dense layer of the same channels and PyTorch."""

from collections.abc import Iterator

import numpy as np

import jaxsparse as js
from benchmarks import ours, peer
from benchmarks.layers import layer_inputs
from benchmarks.results import Figure, require_agreement
from benchmarks.timing import Race

# Channels, stride, and the numbers of groups.
_LAYERS = (32, 1, (32, 8)), (96, 1, (96, 24, 3)), (256, 8, (256, 32, 4))


def groups(cloud: js.data.PointCloud, rounds: int) -> Iterator[Figure]:
    for channels, stride, counts in _LAYERS:
        coords, feats, kernel, grad = layer_inputs(cloud, channels, stride, backward=True)
        jobs = {
            str(count): ours.layer(coords, feats, kernel[..., : channels // count, :], grad, count)
            for count in (1, *counts)
        }
        depthwise, weights = str(channels), np.ascontiguousarray(kernel[..., :1, :])
        jobs["torch"] = peer.depthwise(ours.neighbours(coords), feats, weights, grad)
        layer = f"{channels} channels, stride {stride}"
        require_agreement(f"Depthwise, {layer}", jobs[depthwise](), jobs["torch"](), 1e-5)

        race = Race(jobs, rounds)
        rows = [("Depthwise over PyTorch's", depthwise, "torch")]
        rows += [("Depthwise over dense", depthwise, "1")]
        rows += [(f"Groups of {channels // n} over dense", str(n), "1") for n in counts[1:]]
        for name, job, base in rows:
            detail = f"{race.seconds(job):.3g} s over {race.seconds(base):.3g} s"
            yield Figure(f"{name}, {layer}", race.ratio(job, base), at_most=1, detail=detail)
