"""Scene flow for one pair, in float64, written from the formulas."""

import itertools

import jax
import numpy as np
from flax import nnx
from scipy.spatial.distance import cdist
from scipy.spatial.transform import Rotation
from scipy.special import logsumexp


def seeded(build, rng):
    """A module with random parameters, without compiling its initialisers."""
    graph, state = nnx.split(nnx.eval_shape(build))
    state = jax.tree.map(lambda x: jax.device_put(np.float32(rng.normal(0, 0.3, x.shape))), state)
    return nnx.merge(graph, state)


def random_motion(rng, turn=0.3):
    motion = np.eye(4)
    motion[:3, :3] = Rotation.from_rotvec(rng.normal(0, turn, 3)).as_matrix()
    motion[:3, 3] = rng.normal(0, turn, 3)
    return motion


def apply(motion, xyz):
    return xyz @ motion[:3, :3].T + motion[:3, 3]


def kabsch(x, y, weights=None):
    x, y = np.float64(x), np.float64(y)
    x_mean, y_mean = np.average(x, 0, weights), np.average(y, 0, weights)
    motion = np.eye(4)
    motion[:3, :3] = Rotation.align_vectors(y - y_mean, x - x_mean, weights)[0].as_matrix()
    motion[:3, 3] = y_mean - motion[:3, :3] @ x_mean
    return motion


def soft_flow(a, b, xs, xt, temperature):
    weights = np.exp(-cdist(a, b, "cosine") / temperature) * (cdist(xs, xt) < 10)
    return weights @ xt / (weights.sum(1, keepdims=True) + 1e-8) - xs


def sinkhorn(affinity):
    logs = np.pad(np.float64(affinity), (0, 1))
    for _ in range(3):
        logs[:-1] -= logsumexp(logs[:-1], axis=1, keepdims=True)
        logs[:, :-1] -= logsumexp(logs[:, :-1], axis=0, keepdims=True)
    return np.exp(logs[:-1, :-1])


def ego_motion(a, b, xs, xt, alpha, beta):
    """Returns the motion and the matches."""
    affinity = (np.log1p(np.exp(alpha)) - cdist(a, b, "cosine")) / (np.exp(beta) + 0.02)
    matches = sinkhorn(affinity) * (cdist(xs, xt) < 5)
    weights = matches.sum(1)
    return kabsch(xs, matches @ xt / (weights[:, None] + 1e-6), weights), matches


def interpolate(corners, flow, xyz):
    distance = cdist(xyz, corners)
    weights = (distance <= np.sort(distance)[:, 2:3]) / (distance + 1e-7)
    return weights @ flow / weights.sum(1, keepdims=True)


def chamfer(a, b):
    distance = np.minimum(cdist(a, b), 1)
    return (distance.min(0).mean() + distance.min(1).mean()) / 2


def rigidity(xyz, flow):
    return np.abs(xyz + flow - apply(kabsch(xyz, xyz + flow), xyz)).mean()


def state_dict(rng, narrow, wide):
    """Random weights with the keys and shapes of Rigid3DSceneFlow's weak model."""
    shapes = {"epsilon": (), "ego_motion_decoder.alpha": (), "ego_motion_decoder.beta": ()}
    levels = {
        "encoder.{}1": (343, 3, narrow),
        "encoder.{}2": (27, narrow, narrow),
        "encoder.{}3": (27, narrow, wide),
        "encoder.{}4": (27, wide, wide),
        "decoder.{}4_tr": (27, wide, wide),
        "decoder.{}3_tr": (27, 2 * wide, wide),
        "decoder.{}2_tr": (27, wide + narrow, wide),
    }
    for name, shape in levels.items():
        block, width = name.format("block"), shape[2]
        shapes[name.format("conv") + ".kernel"] = shape
        shapes |= {f"{block}.conv{i}.kernel": (27, width, width) for i in (1, 2)}
        for norm in name.format("norm"), f"{block}.norm1", f"{block}.norm2":
            shapes |= {f"{norm}.{key}": (1, width) for key in ("weight", "bias")}
    shapes |= {f"flow_refiner.conv{i}.kernel": (27, narrow, narrow) for i in (2, 3, 4)}
    shapes |= {
        "decoder.conv1_tr.kernel": (wide + narrow, narrow),
        "decoder.final.kernel": (narrow, narrow),
        "decoder.final.bias": (1, narrow),
        "flow_refiner.conv1.kernel": (125, 3, narrow),
        "flow_refiner.final.kernel": (narrow, 3),
        "seg_decoder.seg_head_1.kernel": (narrow, narrow),
        "seg_decoder.seg_head_1.bias": (1, narrow),
        "seg_decoder.norm_1.weight": (1, narrow),
        "seg_decoder.norm_1.bias": (1, narrow),
        "seg_decoder.seg_head_2.kernel": (narrow, 2),
        "seg_decoder.seg_head_2.bias": (1, 2),
    }
    return {k: np.float32(rng.normal(0 if s else -2, 0.4, s)) for k, s in shapes.items()}


class Network:
    """The layers of such a state dict. Cells count finest cells at every stride."""

    def __init__(self, state):
        self.state = {key: np.float64(value) for key, value in state.items()}

    def conv(self, name, x, cells, onto=None, step=1):
        """A negative step transposes."""
        kernel, onto = self.state[f"{name}.kernel"], cells if onto is None else onto
        if kernel.ndim == 2:
            return x @ kernel + self.state.get(f"{name}.bias", 0)
        half, y = round(len(kernel) ** (1 / 3)) // 2, np.zeros((len(onto), kernel.shape[2]))
        gaps = (cells[None] - onto[:, None]) // step
        for u, v in zip(*np.nonzero(np.abs(gaps).max(axis=2) <= half), strict=True):
            y[u] += x[v] @ kernel[(gaps[u, v] + half) @ (2 * half + 1) ** np.arange(3)]
        return y

    def norm(self, name, x):
        x = (x - x.mean(0)) / np.sqrt(x.var(0) + 1e-8)
        return x * self.state[f"{name}.weight"] + self.state[f"{name}.bias"]

    def level(self, name, x, cells, onto, step, stride):
        skip = self.norm(name.format("norm"), self.conv(name.format("conv"), x, cells, onto, step))
        block, x = name.format("block"), skip
        for i, added in (1, 0), (2, skip):
            x = self.norm(f"{block}.norm{i}", self.conv(f"{block}.conv{i}", x, onto, step=stride))
            x = np.maximum(x + added, 0)
        return skip, x

    def backbone(self, x, cells):
        sets = [cells, *(np.unique(cells // s * s, axis=0) for s in (2, 4, 8))]
        skips = []
        for i, (before, after) in enumerate(itertools.pairwise([cells, *sets])):
            skip, x = self.level(f"encoder.{{}}{i + 1}", x, before, after, max(2**i // 2, 1), 2**i)
            skips.append(skip)
        for i in 2, 1, 0:
            _, x = self.level(f"decoder.{{}}{i + 2}_tr", x, sets[i + 1], sets[i], -(2**i), 2**i)
            x = np.hstack([x, skips[i]])
        x = np.maximum(self.conv("decoder.conv1_tr", x, cells), 0)
        return self.conv("decoder.final", x, cells)

    def refine(self, flow, cells):
        x = flow
        for i in range(1, 5):
            x = np.maximum(self.conv(f"flow_refiner.conv{i}", x, cells), 0)
        return flow + self.conv("flow_refiner.final", x, cells)

    def logits(self, x):
        x = self.norm("seg_decoder.norm_1", self.conv("seg_decoder.seg_head_1", x, None))
        return self.conv("seg_decoder.seg_head_2", np.maximum(x, 0), None)
