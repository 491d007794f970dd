"""Draws latency against size: a panel for each model, a line for each engine."""

import math
from collections.abc import Sequence
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, NullLocator

from harness.engines import ENGINES, SUPPLE
from harness.results import ModelResult

# The colours are Okabe and Ito's, which colour-blind readers can tell apart.
COLOURS = dict(zip(ENGINES, ["#D55E00", "#0072B2", "#009E73", "#CC79A7", "#777777"], strict=True))
MARKERS = dict(zip(ENGINES, "os^Dv", strict=True))
STYLE = {
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "svg.fonttype": "none",  # text stays text, so the file is small
    "svg.hashsalt": "supple",
}


def draw(results: Sequence[ModelResult], path: Path) -> None:
    columns = min(len(results), 2)
    rows = math.ceil(len(results) / columns)
    with matplotlib.rc_context(STYLE):
        figure = Figure((8, 2.9 * rows + 0.3), layout="constrained")
        lines = {}
        for place, result in enumerate(results, 1):
            axes = figure.add_subplot(rows, columns, place, xscale="log", yscale="log")
            for engine in ENGINES:
                points = [
                    (size, seconds * 1e3)
                    for size, figures in result.sweep.items()
                    if isinstance(seconds := figures.get(engine), float)
                ]
                if points:
                    (lines[engine],) = axes.plot(
                        *zip(*points, strict=True),
                        color=COLOURS[engine],
                        marker=MARKERS[engine],
                        markersize=4,
                        linewidth=2.2 if engine == SUPPLE else 1.2,
                        zorder=3 if engine == SUPPLE else 2,
                    )
            axes.set(title=result.name, xlabel=result.sweep_label, ylabel="milliseconds")
            axes.set_xticks(list(result.sweep))
            axes.yaxis.set_major_locator(LogLocator(subs=(1, 3), numticks=20))
            for axis in axes.xaxis, axes.yaxis:
                axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
                axis.set_minor_locator(NullLocator())
            axes.grid(color="#E8E8E8")
        titles = [ENGINES[engine].title for engine in lines]
        figure.legend(lines.values(), titles, loc="outside upper center", ncols=5, frameon=False)
        figure.savefig(path, metadata={"Date": None})
