"""Draws the README's picture: `python docs/draw_scan.py RUN`, for a run of the main example."""

import sys
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import Patch

import jaxsparse as js
from jaxsparse import inference

COLOURS = np.array(["#b5b5b5", "#d9822b", "#1f6fd0", "#7b3fb0", "#2e9e44", "#e01b3c"])
TURN, TILT = np.radians([20, 32])


def main(run: str) -> None:
    streets = js.data.SimulatedStreets("val")
    scan = streets[1]
    labels = inference.Labeller(run)(scan)
    x, y, z = scan.xyz.T
    across, away = x * np.cos(TURN) - y * np.sin(TURN), x * np.sin(TURN) + y * np.cos(TURN)
    up, order = away * np.sin(TILT) + z * np.cos(TILT), np.argsort(-away)

    figure = Figure((8, 3.2), dpi=110, layout="constrained")
    axes = figure.subplots()
    axes.scatter(across[order], up[order], s=3, c=COLOURS[labels[order]], linewidths=0)
    axes.set(aspect="equal", ylim=np.percentile(up, [0.3, 99.8]) + np.array([-0.5, 0.5]))
    axes.set_axis_off()
    patches = [Patch(color=colour) for colour in COLOURS]
    figure.legend(patches, streets.class_names, loc="outside right center", frameon=False)
    figure.savefig(Path(__file__).with_name("scan.png"))


if __name__ == "__main__":
    main(sys.argv[1])
