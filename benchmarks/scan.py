"""The scan that every benchmark runs on."""

import dataclasses
from typing import NamedTuple

import numpy as np

import jaxsparse as js

VOXEL_SIZE = 0.05
CLASSES = 19


class Voxels(NamedTuple):
    """Sorted voxels with their first point's input and label. No coordinate is negative."""

    coords: np.ndarray
    feats: np.ndarray
    labels: np.ndarray


def dataset(data: str | None, split: str) -> js.data.Dataset:
    """Returns SemanticKITTI, or without a folder, simulated scans from a sensor like its own."""
    if data is None:
        return js.data.SimulatedStreets(split, scans=32, beams=64, columns=2400, reach=80)
    return js.data.SemanticKITTI(data, split)


def load(data: str | None) -> js.data.PointCloud:
    """Returns the first validation scan, with the network's input as its features."""
    scans = dataset(data, "val")
    return dataclasses.replace(scans[0], features=scans.inputs(scans[0]))


def name(data: str | None) -> str:
    return f"{'SemanticKITTI 08/000000' if data else 'a simulated scan'} at 5 cm"


def voxels(cloud: js.data.PointCloud, stride: int = 1) -> Voxels:
    assert cloud.features is not None
    assert cloud.labels is not None
    found = js.data.quantize(cloud.xyz, VOXEL_SIZE * stride)
    cells = found.coords - found.coords.min(axis=0) // 16 * 16  # Keeps every stride's voxels whole.
    coords = np.column_stack([np.zeros(len(cells), np.int32), cells])
    return Voxels(coords, cloud.features[found.index], cloud.labels[found.index])
