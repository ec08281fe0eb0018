"""The cases of the kernels that only copy arrays or sum them whole."""

import numpy as np

from jaxsparse.kernels.barrier import barrier_p, never_p
from jaxsparse.kernels.join import join_p
from jaxsparse.kernels.selftest.case import Call
from jaxsparse.kernels.updates import either_p, finite_p, norm_p


def calls() -> dict[str, list[Call]]:
    a, b = np.random.default_rng(0).standard_normal((2, 9, 20), np.float32)
    mask, yes, no = np.arange(9) % 4 > 0, np.array(True), np.array(False)
    return {
        "barrier": [Call("a matrix", barrier_p, [a], a)],
        "never": [Call("a matrix", never_p, [a], no)],
        "join": [Call("2 parts", join_p, [a, b, mask, no], np.hstack([a, b]) * mask[:, None])],
        "global_norm": [Call("2 arrays", norm_p, [a, b], np.linalg.norm(np.array([a, b], float)))],
        "all_finite": [
            Call("finite", finite_p, [a, b], yes),
            Call("infinite", finite_p, [a, np.where(b < b.max(), b, np.inf)], no),
        ],
        "either": [Call("taken", either_p, [a, b, yes], b), Call("left", either_p, [a, b, no], a)],
    }
