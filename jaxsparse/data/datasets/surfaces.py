"""Points on the surface of a shape."""

import numpy as np

from jaxsparse.errors import SparseError


def sample_triangles(corners: np.ndarray, points: int, rng: np.random.Generator) -> np.ndarray:
    """Returns [points, 3], drawn evenly by area from triangles [F, 3 corners, 3]."""
    edges = corners[:, 1:] - corners[:, :1]
    areas = np.linalg.norm(np.cross(edges[:, 0], edges[:, 1]), axis=1)
    if not 0 < areas.sum() < np.inf:
        raise SparseError(f"the mesh's area is {areas.sum() / 2}, so it has no points to draw")
    chosen, shares = rng.choice(len(areas), points, p=areas / areas.sum()), rng.random((points, 2))
    shares = np.where(shares.sum(axis=1, keepdims=True) > 1, 1 - shares, shares)
    return corners[chosen, 0] + (shares[:, :, None] * edges[chosen]).sum(axis=1)


def in_unit_ball(xyz: np.ndarray) -> np.ndarray:
    """Returns the points with their mean at the origin, and the farthest at distance 1."""
    centred = xyz - xyz.mean(axis=0)
    return centred / (np.linalg.norm(centred, axis=1).max() or 1)
