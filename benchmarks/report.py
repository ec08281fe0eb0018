"""The results as Markdown tables, JSON and a plot."""

import dataclasses
import json
from pathlib import Path

from matplotlib.figure import Figure as Canvas

from benchmarks.results import Comparison, Figure

_CONTENDERS = {"native": "jaxsparse", "avx2": "on AVX2", "spconv": "spconv", "portable": "portable"}


def tables(comparisons: list[Comparison], figures: list[Figure]) -> str:
    blocks = []
    if comparisons:
        names = [name for name in _CONTENDERS if name in comparisons[0].seconds]
        header = ["Work", *map(_CONTENDERS.__getitem__, names), "Times spconv's speed"]
        rows = [
            [
                c.name,
                *(_duration(c.seconds[name]) for name in names),
                _against_target(c.speedup, ".3g"),
                _against_target(c.share, ".0%"),
                f"{c.ceiling_gflops:.0f}",
            ]
            for c in comparisons
        ]
        blocks.append(_markdown([*header, "Share of the ceiling", "Ceiling, GFLOP/s"], rows))
    if figures:
        rows = [[f.name, _against_target(f, ".3g"), f.detail] for f in figures]
        blocks.append(_markdown(["Measure", "Value", "From"], rows))
    return "\n\n".join(blocks)


def line(result: Comparison | Figure) -> str:
    """Returns one result's row of its table, to show progress."""
    table = tables([result], []) if isinstance(result, Comparison) else tables([], [result])
    return table.splitlines()[-1]


def write(
    out: Path, setup: dict[str, str], comparisons: list[Comparison], figures: list[Figure]
) -> None:
    out.mkdir(parents=True, exist_ok=True)
    results = {"format": 1, "setup": setup, "comparisons": comparisons, "figures": figures}
    (out / "cpu.json").write_text(json.dumps(results, indent=2, default=dataclasses.asdict) + "\n")
    if comparisons:
        _plot(comparisons, f"{setup['processor']}; {setup['scan']}").savefig(
            out / "cpu.png", dpi=110
        )


def _plot(comparisons: list[Comparison], subtitle: str) -> Canvas:
    canvas = Canvas((9, 1.4 + 0.45 * len(comparisons)), layout="constrained")
    axes = canvas.subplots()
    bars = axes.barh([c.name for c in comparisons], [c.speedup.value for c in comparisons], 0.6)
    labels = [f"{c.speedup.value:.1f}x  ({_duration(c.seconds['native'])})" for c in comparisons]
    axes.bar_label(bars, labels, padding=4)
    axes.axvline(1, color="black", linewidth=1, linestyle="--")
    axes.invert_yaxis()
    axes.margins(x=0.22)
    axes.spines[["top", "right"]].set_visible(False)
    axes.set_xlabel("times the speed of spconv's CPU build (dashed), kernel maps included")
    canvas.suptitle(f"jaxsparse on a CPU, float32\n{subtitle}", fontsize=10, parse_math=False)
    return canvas


def _duration(seconds: float) -> str:
    return f"{seconds:.3g} s" if seconds >= 0.9995 else f"{seconds * 1e3:.3g} ms"


def _against_target(figure: Figure, style: str) -> str:
    target = figure.at_most if figure.at_least is None else figure.at_least
    if target is None:
        return f"{figure.value:{style}}"
    return f"{figure.value:{style}} ({'target' if figure.met else 'MISSES'} {target:{style}})"


def _markdown(header: list[str], rows: list[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *rows))
