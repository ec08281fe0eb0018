"""From a predicted flow to rigid bodies and their motions, on the host."""

from typing import NamedTuple

import numpy as np

from jaxsparse.models.flow.kabsch import moved

BACKGROUND, NO_BODY = 0, -1
_ICP_REACH = 0.15, 0.25  # Metres: for the background, and for a cluster.


class Bodies(NamedTuple):
    """A scene as rigid parts.

    Attributes:
      body: int [N], each point's: 0 is the background, and -1 foreground that is in no cluster.
      motions: [bodies, 4, 4], from the source's frame to the target's.
    """

    body: np.ndarray
    motions: np.ndarray

    def flow(self, xyz: np.ndarray, otherwise: np.ndarray) -> np.ndarray:
        """Returns each point's rigid flow, or its row of `otherwise` if it is in no body."""
        rigid = moved(self.motions[self.body], xyz) - xyz
        return np.where(self.body[:, None] == NO_BODY, otherwise, rigid)


def rigid_bodies(
    xyz: np.ndarray,
    flow: np.ndarray,
    foreground: np.ndarray,
    ego: np.ndarray,
    *,
    target: tuple[np.ndarray, np.ndarray] | None = None,
    min_size: int = 30,
) -> Bodies:
    """Gives the background the ego-motion, and each cluster the motion that best fits its flow.

    Args:
      xyz: [N, 3], one point for each of the source's voxels.
      flow: [N, 3].
      foreground: bool [N].
      ego: [4, 4].
      target: the target's points and foreground. If given, `icp` refines each motion.
      min_size: of a cluster.
    """
    cluster = clusters(xyz, foreground, min_size=min_size)
    body = np.where(foreground, np.where(cluster < 0, NO_BODY, cluster + 1), BACKGROUND)
    parts = [body == number for number in range(max(body.max(initial=0), 0) + 1)]
    motions = [ego, *(fit_motion(xyz[rows], xyz[rows] + flow[rows]) for rows in parts[1:])]
    if target is not None:
        ends = target[0][~target[1]], target[0][target[1]]
        motions = [
            icp(xyz[rows], ends[number > 0], motion, _ICP_REACH[number > 0])
            for number, (rows, motion) in enumerate(zip(parts, motions, strict=True))
        ]
    return Bodies(body, np.array(motions, np.float64))


def clusters(
    xyz: np.ndarray, among: np.ndarray, radius: float = 0.75, samples: int = 5, min_size: int = 30
) -> np.ndarray:
    """Returns int32 [N]: DBSCAN's clusters of the points `among` [N], from 0, or -1 for none.

    A core point has `samples` points within `radius`, itself included. Any other point joins the
    nearest core point within `radius`. Clusters of fewer than `min_size` points are dropped.
    """
    from scipy.sparse import coo_array, csgraph
    from scipy.spatial import KDTree

    points, result = xyz[among], np.full(len(xyz), -1, np.int32)
    cores = points[KDTree(points).query_ball_point(points, radius, return_length=True) >= samples]
    if len(cores) == 0:
        return result
    tree = KDTree(cores)
    links = tree.query_pairs(radius, output_type="ndarray")
    graph = coo_array((np.ones(len(links), bool), links.T), shape=(len(cores),) * 2)
    count, group = csgraph.connected_components(graph, directed=False)
    distance, closest = tree.query(points)
    group = np.where(distance <= radius, group[closest], count)
    kept = np.append(np.bincount(group, minlength=count)[:count] >= min_size, False)
    result[among] = np.where(kept, np.cumsum(kept) - 1, -1)[group]
    return result


def nearest(points: np.ndarray, queries: np.ndarray) -> np.ndarray:
    """Returns the row of `points` that is nearest to each query. There must be one."""
    from scipy.spatial import KDTree

    return KDTree(points).query(queries)[1]


def fit_motion(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Returns the [4, 4] motion that takes x to y, both [n, 3], by least squares."""
    x, y, motion = np.asarray(x, np.float64), np.asarray(y, np.float64), np.eye(4)
    u, _, vt = np.linalg.svd((y - y.mean(axis=0)).T @ (x - x.mean(axis=0)))
    motion[:3, :3] = u * [1, 1, np.linalg.det(u @ vt)] @ vt
    motion[:3, 3] = y.mean(axis=0) - motion[:3, :3] @ x.mean(axis=0)
    return motion


def icp(
    source: np.ndarray, target: np.ndarray, motion: np.ndarray, reach: float, rounds: int = 300
) -> np.ndarray:
    """Refits a motion to each point's nearest target point within `reach`, until those settle."""
    from scipy.spatial import KDTree

    tree, previous = KDTree(target), np.zeros(0)
    for _ in range(rounds):
        distance, match = tree.query(moved(motion, source), distance_upper_bound=reach)
        found = np.isfinite(distance)
        if found.sum() < 3 or np.array_equal(match, previous):
            break
        motion, previous = fit_motion(source[found], target[match[found]]), match
    return motion
