"""Matplotlib figures of metrics and labelled points. They touch no global state of Matplotlib."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib import colormaps
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator
from scipy import ndimage

from jaxsparse.data import PointCloud
from jaxsparse.train.runs.folder import is_evaluation
from jaxsparse.train.tasks.metrics import Scores

_TEXT: dict[str, Any] = {"parse_math": False, "usetex": False}  # A name's "$" is no formula.
_PANELS, _CLASSES = 6, 40  # The most that are shown.
_UNLABELLED, _RIGHT, _WRONG = (0.92, 0.92, 0.92), (0.75, 0.75, 0.75), (0.85, 0.1, 0.1)


class View(NamedTuple):
    """Points [N, 3] with their true classes, or -1, and their predicted ones."""

    xyz: np.ndarray
    truth: np.ndarray
    predicted: np.ndarray


def view(cloud: PointCloud, logits: np.ndarray) -> View:
    """Returns the view of a labelled cloud. Padding may follow its rows of `logits`."""
    assert cloud.labels is not None
    return View(cloud.xyz, cloud.labels, logits[: len(cloud)].argmax(axis=1))


def curves(records: Sequence[Mapping[str, Any]]) -> Figure:
    """Draws the loss of each step, and the first scores of each evaluation."""
    steps = [record for record in records if not is_evaluation(record)]
    scores = [record for record in records if is_evaluation(record)]
    last = scores[-1] if scores else {}
    names = [n for n, value in last.items() if n != "step" and isinstance(value, float)][:_PANELS]
    figure = _figure(5.5 + 5.5 * bool(names), 4)
    left, *right = figure.subplots(1, 1 + bool(names), squeeze=False, sharex=True)[0]

    x, loss = (np.array([record[name] for record in steps]) for name in ("step", "loss"))
    left.plot(x, loss, marker="." if len(x) < 40 else "", linewidth=0.8, alpha=0.6, label="step")
    if (window := len(x) // 20) > 1:
        means = (np.convolve(values, np.ones(window) / window, "valid") for values in (x, loss))
        left.plot(*means, color="black", label=f"mean of {window}")
        left.legend()
    if len(x) and 0 < 10 * loss.min() < loss.max():
        left.set_yscale("log")
    left.set_title("Training loss")
    for axes in right:
        points = {n: [(r["step"], r[n]) for r in scores if r.get(n) is not None] for n in names}
        lines = [axes.plot(*zip(*points[n], strict=True), marker="o")[0] for n in names]
        _plain(axes.legend(lines, [f"{name} {last[name]:.3f}" for name in names]))
        axes.set_title("Validation")
        axes.set_ylim(0, max(1.02, axes.get_ylim()[1]))
    for axes in (left, *right):
        axes.set_xlabel("step")
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        axes.grid(alpha=0.3)
    return figure


def confusion(scores: Scores) -> Figure:
    """Draws the share of each true class that is given each class."""
    counts = scores.confusion.sum(axis=1)
    shown = _commonest(counts + scores.confusion.sum(axis=0))
    shares = (scores.confusion / np.maximum(counts, 1)[:, None])[np.ix_(shown, shown)]
    side = 3.5 + 0.32 * len(shown)
    figure = _figure(side + 1.5, side)
    axes = figure.subplots()
    axes.imshow(shares, cmap="Blues", vmin=0, vmax=1)
    for row, column in np.argwhere(shares >= 0.005):
        share = shares[row, column]
        colour = "white" if share > 0.55 else "black"
        axes.text(column, row, f"{100 * share:.0f}", ha="center", va="center", size=8, color=colour)
    names, ticks = [_short(scores.class_names[i]) for i in shown], range(len(shown))
    axes.set_xticks(ticks, names, rotation=45, ha="right", rotation_mode="anchor", **_TEXT)
    rows = [f"{name} ({count:,})" for name, count in zip(names, counts[shown], strict=True)]
    axes.set_yticks(ticks, rows, **_TEXT)
    some = f", for the {len(shown)} commonest" * (len(shown) < len(scores.class_names))
    axes.set(xlabel="predicted class", ylabel=f"true class ({scores.unit})")
    axes.set_title(f"Percent of each true class{some}\n{str(scores).splitlines()[-1]}")
    return figure


def top_views(views: Sequence[View], class_names: Sequence[str]) -> Figure:
    """Draws a row for each sample: its truth, its prediction, and where they differ."""
    figure = _figure(14, 0.4 + 4.1 * len(views))
    palette = np.array([*_palette(len(class_names)), _UNLABELLED])  # -1 is the last.
    for row, (xyz, truth, predicted) in zip(
        figure.subplots(len(views), 3, squeeze=False), views, strict=True
    ):
        known, wrong = truth >= 0, (truth >= 0) & (truth != predicted)
        upwards = np.argsort(xyz[:, 2])
        errors = np.array([_UNLABELLED, _RIGHT, _WRONG])[known.astype(int) + wrong]
        panels = {
            "Truth": (palette[truth], upwards),
            "Prediction": (palette[predicted], upwards),
            f"Wrong: {wrong.sum() / max(known.sum(), 1):.1%}": (
                errors,
                upwards[np.argsort(wrong[upwards], kind="stable")],  # Hidden errors show too.
            ),
        }
        for axes, (title, (colours, order)) in zip(row, panels.items(), strict=True):
            _from_above(axes, xyz[order, :2], colours[order])
            axes.set_title(title)
    present = np.concatenate([labels for view in views for labels in view[1:]])
    counts = np.bincount(present[present >= 0], minlength=len(class_names))
    shown = [i for i in _commonest(counts) if counts[i]] + [-1] * bool((present < 0).any())
    names = [_short((*class_names, "no label")[i]) for i in shown]
    patches = [Patch(color=palette[i]) for i in shown]
    _plain(figure.legend(patches, names, loc="outside right upper", frameon=False))
    return figure


def _from_above(axes: Any, xy: np.ndarray, colours: np.ndarray) -> None:
    """Draws points in order, in a square that a few stray ones do not widen."""
    low, high = np.percentile(xy, [0.2, 99.8], axis=0)
    middle, half = (low + high) / 2, 0.53 * (high - low).max() or 1
    pixels = int(np.clip(1.5 * np.sqrt(len(xy)), 120, 400))
    cells = np.floor((xy - middle + half) / (2 * half) * pixels).clip(-1, pixels).astype(int)
    inside = ((cells >= 0) & (cells < pixels)).all(axis=1)
    top = np.full((pixels, pixels), -1)
    np.maximum.at(top, tuple(cells[inside].T[::-1]), np.flatnonzero(inside))
    # A gap between neighbours takes the nearest colour, or surfaces would look washed out.
    gaps = ndimage.binary_closing(top >= 0, np.ones((3, 3)))
    nearest = ndimage.distance_transform_edt(top < 0, return_distances=False, return_indices=True)
    top[gaps] = top[tuple(nearest[:, gaps])]
    image = np.where(top[..., None] >= 0, colours[top], 1.0)
    extent = middle[0] - half, middle[0] + half, middle[1] - half, middle[1] + half
    axes.imshow(image, origin="lower", extent=extent, interpolation="nearest")


def _palette(count: int) -> list[Any]:
    paired = colormaps["tab20"](np.arange(20))[:, :3]
    # Strong colours first. The greys are left out, as grey means "no label".
    strong, pale = (np.delete(paired[start::2], 7, axis=0) for start in (0, 1))
    rest = colormaps["turbo"](np.arange(max(count - 18, 0)) * 0.618 % 1)[:, :3]
    return [*strong, *pale, *rest][:count]


def _commonest(counts: np.ndarray) -> np.ndarray:
    return np.sort(np.argsort(-counts, kind="stable")[:_CLASSES])


def _short(name: str) -> str:
    return name if len(name) <= 24 else name[:23] + "…"


def _plain(legend: Any) -> None:
    for text in legend.get_texts():
        text.set(**_TEXT)


def _figure(width: float, height: float) -> Figure:
    return Figure((width, height), dpi=110, layout="constrained")
