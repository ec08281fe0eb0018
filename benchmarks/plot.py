"""The README's picture."""

from matplotlib.figure import Figure as Canvas

from benchmarks.report import duration
from benchmarks.results import Comparison


def draw(comparisons: list[Comparison], subtitle: str) -> Canvas:
    canvas = Canvas((9, 1.4 + 0.45 * len(comparisons)), layout="constrained")
    axes = canvas.subplots()
    bars = axes.barh([c.name for c in comparisons], [c.speedup.value for c in comparisons], 0.6)
    labels = [f"{c.speedup.value:.1f}x  ({duration(c.seconds['native'])})" for c in comparisons]
    axes.bar_label(bars, labels, padding=4)
    axes.axvline(1, color="black", linewidth=1, linestyle="--")
    axes.invert_yaxis()
    axes.margins(x=0.28)
    axes.spines[["top", "right"]].set_visible(False)
    axes.set_xlabel("times the speed of spconv's CPU build (dashed), kernel maps included")
    canvas.suptitle(f"jaxsparse on a CPU, float32\n{subtitle}", fontsize=10, parse_math=False)
    return canvas
