"""The cases of the kernels of transformers and of neighbour searches."""

import functools

import numpy as np

from jaxsparse.kernels.attention import attention_p, grad_p
from jaxsparse.kernels.neighbours import farthest_p, nearest_p
from jaxsparse.kernels.row_norm import projection_p, row_norm_p
from jaxsparse.kernels.selftest.case import Call
from jaxsparse.kernels.selftest.inputs import FEW_ROWS, real, voxels

_K = 5


def calls() -> dict[str, list[Call]]:
    rng = np.random.default_rng(0)
    single = _attention(rng) | _neighbours(rng) | _row_norm(rng)
    return {name: [call] for name, call in single.items()}


def _row_norm(rng: np.random.Generator) -> dict[str, Call]:
    x, dot = real(rng, 9, 20), real(rng, 9, 20)
    factor = (x.var(axis=1, keepdims=True) + 0.5) ** -0.5
    normed = (x - x.mean(axis=1, keepdims=True)) * factor
    projected = dot - (dot.sum(axis=1)[:, None] + normed * (dot * normed).sum(axis=1)[:, None]) / 20
    norm, narrow = functools.partial(row_norm_p, epsilon=0.5), np.array([x, dot, normed], "f4")
    return {
        "row_norm": Call("20 channels", norm, [narrow[0]], (normed, factor)),
        "row_projection": Call("20 channels", projection_p, list(narrow[1:]), projected),
    }


def _attention(rng: np.random.Generator) -> dict[str, Call]:
    """One patch of 70 keys, of which 50 are its queries, with one head of 16 channels."""
    qkv, grad = real(rng, 70, 48), real(rng, 70, 16)
    (q, k, v), own = np.split(qkv, 3, axis=1), np.arange(70)[:, None] < 50
    weights = np.exp(q @ k.T / 4)
    weights *= own / weights.sum(axis=1, keepdims=True)
    out = weights @ v
    slopes = weights * (grad @ v.T - (grad * out).sum(axis=1, keepdims=True)) / 4
    back = np.hstack([slopes @ k, slopes.T @ q, weights.T @ grad])
    rows, sizes = np.arange(70, dtype=np.int32)[None], np.array([[50, 70]], np.int32)
    operands = [grad.astype(np.float32), qkv.astype(np.float32), rows, sizes]
    return {
        "attention": Call("a patch", functools.partial(attention_p, heads=1), operands[1:], out),
        "attention_grad": Call("a patch", functools.partial(grad_p, heads=1), operands, back),
    }


def _neighbours(rng: np.random.Generator) -> dict[str, Call]:
    batch, cells = np.split(voxels(rng, FEW_ROWS), [1], axis=1)
    squares = np.where(batch == batch.T, ((cells[:, None] - cells) ** 2).sum(axis=2), np.inf)
    near = np.where(batch >= 0, np.argsort(squares, kind="stable")[:, :_K], -1)
    far = [[int(np.argmax(batch == sample))] for sample in range(2)]
    for chosen in far * (_K - 1):
        chosen.append(int(np.argmax(np.nan_to_num(squares[chosen].min(axis=0), posinf=-1))))
    rows = [np.stack([0 * cells, cells], axis=1).astype(np.float32), batch[:, 0]]
    found = near, np.where(batch >= 0, np.sort(squares)[:, :_K], 0)
    search = functools.partial(nearest_p, samples=2, k=_K)
    sample = functools.partial(farthest_p, samples=2, count=_K)
    return {
        "nearest": Call("2 samples", search, [*rows, *rows, np.array(np.inf, np.float32)], found),
        "farthest": Call("2 samples", sample, rows, np.array(far)),
    }
