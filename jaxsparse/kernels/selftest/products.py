"""The cases of the convolutions. A narrow layer's arrays and answer are slices of a wide one's."""

import functools
import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from jaxsparse.kernels import conv, conv_norm, depthwise
from jaxsparse.kernels.selftest import inputs
from jaxsparse.kernels.selftest.case import Call
from jaxsparse.kernels.selftest.inputs import CLEAN, DTYPES, padded, real, take, whole

_TILES = 32, 64, 96, 128  # The widths of a GPU's tiles.
_FLOAT32 = DTYPES[-1]


class _Map:
    """A map that is its own inverse backwards, and random factors for it."""

    def __init__(self, rows: int, offsets: slice) -> None:
        self.rows, self._rng = rows, np.random.default_rng(rows)
        self.neighbours = inputs.cube_map(inputs.voxels(self._rng, rows))[offsets].copy()
        self._inverse = self.neighbours[::-1].copy()

    def operands(self, mirrored: bool = False) -> list[np.ndarray]:
        return [self.neighbours, self.neighbours if mirrored else self._inverse, CLEAN]

    def features(self, channels: int, limit: int | None) -> np.ndarray:
        return padded(self._draw(limit, self.rows, channels))

    def kernel(self, limit: int | None, *channels: int) -> np.ndarray:
        return self._draw(limit, len(self.neighbours), *channels)

    def conv(self, x: np.ndarray, kernel: np.ndarray) -> np.ndarray:
        return self._windows(x) @ kernel.reshape(-1, kernel.shape[2])

    def kernel_grad(self, x: np.ndarray, grad: np.ndarray) -> np.ndarray:
        products = self._windows(x).T @ np.nan_to_num(grad)
        return products.reshape(len(self.neighbours), x.shape[1], grad.shape[1])

    def _windows(self, x: np.ndarray) -> np.ndarray:
        return take(x, self.neighbours.T).reshape(self.rows, -1)

    def _draw(self, limit: int | None, *shape: int) -> np.ndarray:
        return real(self._rng, *shape) if limit is None else whole(self._rng, limit, *shape)


def calls(every_tile: bool) -> dict[str, list[Call]]:
    few = _Map(inputs.FEW_ROWS, slice(None))
    found = {
        "conv": [*_convs(few, 19, [37]), *_convs(few, 19, [37], integers=False), *_grouped(few)],
        "conv_kernel_grad": [
            *_kernel_grads(few, [(19, 37)]),
            *_kernel_grads(few, [(19, 37)], integers=False),
            *_grouped_kernel_grad(few),
        ],
        "conv_affine": [*_affine_convs(few, [37])],
        "conv_moments": [*_moment_convs(few, [37])],
        "conv_coefficients": [*_coefficient_convs(few, [37])],
        "depthwise": [*_depthwise(few)],
        "depthwise_kernel_grad": [*_depthwise_kernel_grads(few)],
    }
    if every_tile:
        many, squares = _Map(inputs.MANY_ROWS, slice(12, 15)), [(w, w) for w in _TILES]
        # A convolution takes wide tiles only where they fill the GPU, so those need many rows.
        found["conv"] += [
            *_convs(few, 72, [96, 256]),
            *_convs(few, 24, [96], integers=False),
            *_convs(many, 40, [*_TILES, 256]),
        ]
        found["conv_kernel_grad"] += [
            *_kernel_grads(few, [*squares, (256, 96), (32, 256)]),
            *_kernel_grads(few, squares, integers=False),
            *_kernel_grads(many, [(40, 40)]),
        ]
        for name, fused in ("conv_affine", _affine_convs), ("conv_moments", _moment_convs):
            found[name] += [*fused(few, [96]), *fused(many, _TILES)]
        found["conv_coefficients"] += _coefficient_convs(many, [256])
        found["depthwise_kernel_grad"] += _depthwise_kernel_grads(_Map(5_001, slice(12, 15)))
    return found


def _label(dtype: np.dtype, cin: int, cout: int, on: _Map, *remarks: str) -> str:
    return ", ".join([f"{dtype}, {cin} to {cout} channels, {on.rows} rows", *filter(None, remarks)])


def _params(integers: bool = True, **others: Any) -> dict[str, Any]:
    """Real numbers need the precision "highest", which also keeps them off tensor cores."""
    return {
        "precision": "default" if integers else "highest",
        "groups": 1,
        "mirrored": False,
    } | others


def _convs(on: _Map, cin: int, widths: Sequence[int], integers: bool = True) -> Iterator[Call]:
    x = on.features(cin, 127 if integers else None)
    kernel = on.kernel(2 if integers else None, cin, max(widths))
    answer = on.conv(x, kernel).astype(np.float32)
    for dtype in DTYPES if integers else [_FLOAT32]:
        feats, rounded = x.astype(dtype), answer.astype(dtype)
        for cout in widths:
            weights = kernel[..., :cout].astype(dtype)
            forms = {"": weights, "transposed": weights.swapaxes(1, 2)}
            if on.rows == inputs.FEW_ROWS:
                forms["mirrored"] = forms["transposed"][::-1]
            for form, operand in forms.items():
                params = _params(integers, transposed=bool(form), mirrored=form == "mirrored")
                yield Call(
                    _label(dtype, cin, cout, on, form, "" if integers else "highest"),
                    functools.partial(conv.conv_p, **params),
                    [feats, operand, *on.operands(params["mirrored"])],
                    rounded[:, :cout],
                )


def _kernel_grads(
    on: _Map, sizes: Sequence[tuple[int, int]], integers: bool = True
) -> Iterator[Call]:
    limits = (127 if on.rows == inputs.FEW_ROWS else 2, 2) if integers else (None, None)
    x, grad = map(on.features, np.max(sizes, axis=0), limits)
    answer = on.kernel_grad(x, grad).astype(np.float32)
    for dtype in DTYPES if integers else [_FLOAT32]:
        for (cin, cout), wide in itertools.product(sizes, sorted({False, dtype != _FLOAT32})):
            yield Call(
                _label(dtype, cin, cout, on, "" if integers else "highest", "wide" * wide),
                functools.partial(conv.kernel_grad_p, **_params(integers, wide=wide)),
                [x[:, :cin].astype(dtype), grad[:, :cout].astype(dtype), *on.operands()],
                answer[:, :cin, :cout],
            )


def _small_products(
    on: _Map, widths: Sequence[int]
) -> tuple[np.ndarray, list[tuple[str, list[np.ndarray], dict[str, Any]]]]:
    """Returns the widest result, and each call's label, operands and parameters.

    The values stay below 256, so it makes no difference where a fused kernel rounds them.
    """
    x, kernel, found = on.features(24, 1), on.kernel(1, 24, max(widths)), []
    forms = [(dtype, True) for dtype in DTYPES] + [(_FLOAT32, False)] * (on.rows == inputs.FEW_ROWS)
    for dtype, integers in forms:
        feats, params = x.astype(dtype), _params(integers, transposed=False)
        for cout in widths:
            label = _label(dtype, 24, cout, on, "" if integers else "highest")
            found.append((label, [feats, kernel[..., :cout].astype(dtype), *on.operands()], params))
    return on.conv(x, kernel).astype(np.float32), found


def _affine_convs(on: _Map, widths: Sequence[int]) -> Iterator[Call]:
    out, products = _small_products(on, widths)
    vectors = whole(np.random.default_rng(0), 2, 3, max(widths)).astype(np.float32)
    mask, residual = inputs.live(on.rows)[:, None], on.features(max(widths), 2).astype(np.float32)
    normed = (out - vectors[2]) * vectors[0] + vectors[1]
    plain, rectified = (np.where(mask, y, 0) for y in (normed, np.maximum(normed + residual, 0)))
    for number, (label, operands, params) in enumerate(products):
        dtype, cout = operands[0].dtype, operands[1].shape[2]
        operands = [*operands, vectors[:2, :cout], vectors[2, :cout], mask]
        apply = functools.partial(conv_norm.conv_affine_p, **params)
        if number % 2 or on.rows == inputs.FEW_ROWS:
            yield Call(label, functools.partial(apply, relu=False), operands, plain[:, :cout])
        if not number % 2 or on.rows == inputs.FEW_ROWS:
            operands = [*operands, residual[:, :cout].astype(dtype)]
            apply = functools.partial(apply, relu=True)
            yield Call(f"{label}, residual and ReLU", apply, operands, rectified[:, :cout])


def _moment_convs(on: _Map, widths: Sequence[int]) -> Iterator[Call]:
    (out, products), mask = _small_products(on, widths), inputs.live(on.rows)[:, None]
    count, stats = inputs.moments(out[mask[:, 0]].astype(np.float64))
    for label, operands, params in products:
        cout, apply = operands[1].shape[2], functools.partial(conv_norm.conv_moments_p, **params)
        yield Call(label, apply, [*operands, mask], (out[:, :cout], count, stats[:, :cout]))


def _coefficient_convs(on: _Map, widths: Sequence[int]) -> Iterator[Call]:
    (out, products), mask = _small_products(on, widths), inputs.live(on.rows)[:, None]
    count, stats = inputs.moments(out[mask[:, 0]].astype(np.float64))
    scale, bias = real(np.random.default_rng(0), 2, max(widths)).astype(np.float32)
    coefficients = np.stack([scale / np.sqrt(stats[1] + 0.5), bias])
    for label, operands, params in products:
        cout = operands[1].shape[2]
        apply = functools.partial(conv_norm.conv_coefficients_p, epsilon=0.5, **params)
        answer = out[:, :cout], count, stats[:, :cout], coefficients[:, :cout]
        yield Call(label, apply, [*operands, mask, scale[:cout], bias[:cout]], answer)


def _grouped(on: _Map) -> Iterator[Call]:
    x, kernel = on.features(48, 127), on.kernel(2, 24, 80)
    halves = np.split(x, 2, axis=1), np.split(kernel, 2, axis=2)
    answer = np.hstack(list(map(on.conv, *halves)))
    swapped = np.concatenate([half.swapaxes(1, 2) for half in halves[1]], axis=2)
    for dtype, form, weights in (DTYPES[0], "", kernel), (_FLOAT32, "transposed", swapped):
        apply = functools.partial(conv.conv_p, **_params(groups=2, transposed=bool(form)))
        operands = [x.astype(dtype), weights.astype(dtype), *on.operands()]
        yield Call(_label(dtype, 48, 80, on, "2 groups", form), apply, operands, answer)


def _grouped_kernel_grad(on: _Map) -> Iterator[Call]:
    x, grad, dtype = on.features(48, 127), on.features(80, 2), DTYPES[0]
    answer = np.dstack(list(map(on.kernel_grad, np.hsplit(x, 2), np.hsplit(grad, 2))))
    apply = functools.partial(conv.kernel_grad_p, **_params(groups=2))
    operands = [x.astype(dtype), grad.astype(dtype), *on.operands()]
    yield Call(_label(dtype, 48, 80, on, "2 groups"), apply, operands, answer)


def _depthwise(on: _Map) -> Iterator[Call]:
    apply = functools.partial(depthwise.depthwise_p, mirrored=False)
    for dtype, channels, limit in inputs.ROW_FORMS:
        x, kernel = on.features(channels, limit), on.kernel(limit, channels)
        answer = (take(x, on.neighbours) * kernel[:, None]).sum(axis=0)
        operands = [x.astype(dtype), kernel.astype(dtype), *on.operands()]
        yield Call(_label(dtype, channels, channels, on), apply, operands, answer)


def _depthwise_kernel_grads(on: _Map) -> Iterator[Call]:
    apply = functools.partial(depthwise.kernel_grad_p, mirrored=False)
    for dtype, channels, limit in inputs.ROW_FORMS:
        x, grad = on.features(channels, limit), on.features(channels, limit)
        answer = on.kernel_grad(x, grad).diagonal(axis1=1, axis2=2)
        operands = [x.astype(dtype), grad.astype(dtype), *on.operands()]
        yield Call(_label(dtype, channels, channels, on), apply, operands, answer)
