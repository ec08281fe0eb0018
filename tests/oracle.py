"""The operations written the slow and obvious way, with dictionaries and float64."""

import itertools

import numpy as np


def rows_by_voxel(coords):
    return {tuple(c): i for i, c in enumerate(np.asarray(coords).tolist()) if c[0] >= 0}


def kernel_map(source, target, shape, strides, dilation, padding):
    rows, target = rows_by_voxel(source), np.asarray(target).tolist()

    def find(voxel, offset):
        axes = zip(voxel[1:], offset, strides, dilation, padding, strict=True)
        return rows.get((voxel[0], *(s * u + r * d - p for u, d, s, r, p in axes)), -1)

    offsets = list(np.ndindex(*shape))
    found = [[find(voxel, offset) for voxel in target] for offset in offsets]
    return np.array(found, np.int32).reshape(len(offsets), len(target))


def conv(x, kernel, neighbours, grad):
    """Returns the result, and the gradients of sum(result * grad) by x and by the kernel."""
    x, kernel, grad = (np.asarray(a, np.float64) for a in (x, kernel, grad))
    out, by_x, by_kernel = np.zeros_like(grad), np.zeros_like(x), np.zeros_like(kernel)
    for k, rows in enumerate(neighbours):
        met = rows >= 0
        out[met] += x[rows[met]] @ kernel[k]
        by_x[rows[met]] += grad[met] @ kernel[k].T
        by_kernel[k] = x[rows[met]].T @ grad[met]
    return out, by_x, by_kernel


def grouped_conv(x, kernel, neighbours, grad):
    """`conv` on each group of channels, for a kernel [K, Cin / groups, Cout]."""
    groups = x.shape[1] // kernel.shape[1]
    if groups == 0:
        return np.zeros(grad.shape), np.zeros(x.shape), np.zeros(kernel.shape)
    each = zip(*(np.split(np.asarray(a), groups, -1) for a in (x, kernel, grad)), strict=True)
    results = [conv(a, weights, neighbours, g) for a, weights, g in each]
    return tuple(np.concatenate(parts, -1) for parts in zip(*results, strict=True))


def scatter(rows, index, size, reduce):
    rows, out = np.asarray(rows, np.float64), np.zeros((size, *np.shape(rows)[1:]))
    function = {"sum": np.sum, "mean": np.mean, "max": np.max, "first": lambda a, axis: a[0]}
    for n in set(index.tolist()) & set(range(size)):
        out[n] = function[reduce](rows[index == n], axis=0)
    return out


def cells_of(points, stride):
    """Each point's (batch, *voxel), or None for padding."""
    pairs = zip(np.asarray(points.batch).tolist(), np.asarray(points.positions), strict=True)
    return [
        (b, *(np.floor(p).astype(int) // stride).tolist()) if b >= 0 else None for b, p in pairs
    ]


def interpolate(voxels, points, normalize):
    rows, feats = rows_by_voxel(voxels.coords), np.asarray(voxels.feats, np.float64)
    positions = np.asarray(points.positions, np.float64) / voxels.stride
    out = np.zeros((len(positions), feats.shape[1]))
    for i, cell in enumerate(cells_of(points, np.array(voxels.stride))):
        total = 0
        for corner in itertools.product((0, 1), repeat=positions.shape[1]) if cell else ():
            site = np.add(cell[1:], corner)
            if (row := rows.get((cell[0], *site.tolist()))) is not None:
                weight = np.prod(1 - np.abs(positions[i] - site))
                out[i] += weight * feats[row]
                total += weight
        out[i] /= total if normalize and total else 1
    return out
