"""The project's charts. They use matplotlib's figures directly, so no display or global state is involved."""

import textwrap
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.ticker import EngFormatter, FuncFormatter

from flappy_core.errors import printable
from flappy_core.policy.policy import Policy
from flappy_games.flappy import rules
from flappy_games.flappy.engine import FlappyEngine
from flappy_games.flappy.level import Level

Curve = tuple[np.ndarray, np.ndarray]

_COLOURS = (
    "#1f6fb2",
    "#e07b00",
    "#2a9d6f",
    "#c4374d",
    "#7b57b5",
    "#8a5a44",
    "#d56bb0",
    "#5f6b76",
    "#a8a018",
    "#17a8bd",
)
_FLAP, _GLIDE, _PIPE = "#f6b73c", "#dcebf5", "#2a9d6f"


def colour(number: int) -> str:
    return _COLOURS[number % len(_COLOURS)]


def literal(text: str) -> str:
    """matplotlib reads dollars as mathematics, and hides a legend's label that starts with an underscore."""
    return " " * text.startswith("_") + printable(text).replace("$", r"\$")


def new_chart(x: str, y: str, size: tuple[float, float] = (5.6, 3.7)) -> tuple[Figure, Axes]:
    figure = Figure(size, dpi=130, layout="constrained")
    return figure, style(figure.add_subplot(), x, y)


def style(axes: Axes, x: str, y: str) -> Axes:
    axes.set(xlabel=literal(x), ylabel=literal(y), axisbelow=True)
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(color="#e6e9ed")
    short = EngFormatter(sep="")
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(
            FuncFormatter(lambda value, _: short(value) if abs(value) >= 10_000 else f"{value:.6g}")
        )
    return axes


def running_mean(values: np.ndarray, reach: int) -> np.ndarray:
    """Over as many values before as after each one, so that it does not lag."""
    places, totals = np.arange(len(values)), np.concatenate([[0], np.cumsum(values)])
    reaches = np.minimum(reach, np.minimum(places, places[::-1]))
    return (totals[places + reaches + 1] - totals[places - reaches]) / (2 * reaches + 1)


def plot_group(axes: Axes, curves: Sequence[Curve], label: str, number: int, smooth: bool = False) -> None:
    """One run as a line. Several as thin lines, and where all have reached as their mean, in a band."""
    curves = [curve for curve in curves if len(curve[0])]
    line: dict[str, Any] = {"color": colour(number), "label": literal(label), "linewidth": 1.8}
    thin: dict[str, Any] = {"color": colour(number), "alpha": 0.35, "linewidth": 0.8}
    if smooth:
        for x, y in curves if len(curves) == 1 else ():
            axes.plot(x, y, **thin)
        curves = [(x, running_mean(y, max(len(y) // 30, 2))) for x, y in curves]
    if len(curves) == 1:
        axes.plot(*curves[0], marker="o" if len(curves[0][0]) < 30 and not smooth else None, markersize=3.5, **line)
    elif curves:
        for x, y in curves:
            axes.plot(x, y, marker="." if len(x) < 30 and not smooth else None, markersize=4, **thin)
        first, last = max(x[0] for x, _ in curves), min(x[-1] for x, _ in curves)
        grid = np.linspace(first, last, 300 * (first <= last))
        values = np.array([np.interp(grid, x, y) for x, y in curves])
        axes.fill_between(grid, values.min(0), values.max(0), color=colour(number), alpha=0.12, linewidth=0)
        axes.plot(grid, values.mean(0), **line)


def mark_caps(axes: Axes, caps: Iterable[float]) -> None:
    for cap in caps:
        axes.axhline(cap, color="#5f6b76", linewidth=0.8, linestyle="--", zorder=1)
        place: dict[str, Any] = {"xycoords": axes.get_yaxis_transform(), "textcoords": "offset points"}
        axes.annotate(f"games stop at {cap:,g}", (0, cap), (4, 3), color="#5f6b76", fontsize=8, **place)
        axes.set_ylim(top=max(axes.get_ylim()[1], 1.1 * cap))


def add_title(figure: Figure, title: str) -> None:
    figure.suptitle(
        literal(textwrap.shorten(title, 60, placeholder="...")), x=0.01, ha="left", fontsize=11, weight="bold"
    )


def flap_map(policy: Policy, level: Level) -> Figure:
    """The action at each height and distance from a pipe with a middling gap, for a rising, level and falling bird."""
    top = float(level.tops[len(level.tops) // 2])
    distances, heights = np.arange(2.0, 172, 2), np.arange(1.0, rules.ground_y(level.floats) - rules.BIRD_HEIGHT)
    engine = FlappyEngine(level, len(distances) * len(heights), np.random.SeedSequence(0))
    ys, ahead = (grid.ravel() for grid in np.meshgrid(heights, distances, indexing="ij"))
    xs = ahead + rules.bird_x(level.floats) - rules.PIPE_WIDTH / 2
    figure = Figure((5.6, 3.7), dpi=130, layout="constrained")
    for axes, velocity in zip(figure.subplots(1, 3, sharey=True), (-6, 0, 8), strict=True):
        columns = [*level, ys, velocity, rules.GLIDING, xs, xs + level.width / 2, xs + level.width, top, top, top]
        engine.place(np.ones(len(ys), np.bool_), np.column_stack(np.broadcast_arrays(*columns)))
        frames = policy.spec.size // engine.observations.shape[1]
        actions = policy(np.tile(engine.observations, frames)).reshape(len(heights), -1)
        extent = (distances[0], distances[-1], heights[-1] + rules.BIRD_HEIGHT / 2, rules.BIRD_HEIGHT / 2)
        axes.imshow(
            actions,
            ListedColormap([_GLIDE, _FLAP]),
            vmin=0,
            vmax=1,
            extent=extent,
            aspect="auto",
            interpolation="nearest",
        )
        for edge, end in ((top, extent[3]), (top + level.pipe_gap, extent[2])):
            axes.fill_between([distances[0], rules.PIPE_WIDTH], edge, end, color=_PIPE, alpha=0.75, linewidth=0)
        axes.set(xlim=(distances[-1], distances[0]), ylim=extent[2:])
        axes.set_title(f"velocity {velocity}", fontsize=10)
    figure.supxlabel("pixels to the end of the pipe", fontsize=10)
    figure.supylabel("y of the bird's middle", fontsize=10)
    keys = [Patch(color=shade, label=name) for name, shade in (("flaps", _FLAP), ("glides", _GLIDE), ("pipe", _PIPE))]
    figure.legend(handles=keys, loc="outside right center", frameon=False, fontsize=9, handlelength=1)
    return figure


def heat_map(points: Sequence[dict[str, Any]], means: Sequence[float]) -> Figure:
    """Mean scores over a grid of one or two settings, with the last along the bottom."""
    names = list(points[0])
    ticks = [list(dict.fromkeys(literal(str(point[name])) for point in points)) for name in names]
    grid = np.reshape(means, (-1, len(ticks[-1])))
    size = (max(2.4 + 0.75 * grid.shape[1], 4.5), 1.6 + 0.55 * len(grid))
    figure, axes = new_chart(names[-1], names[0] if len(names) > 1 else "", size)
    image = axes.imshow(grid, "viridis", aspect="auto", origin="lower", vmin=min(grid.min(), 0))
    axes.grid(False)
    axes.set_xticks(range(grid.shape[1]), ticks[-1])
    axes.set_yticks(range(len(grid)), ticks[0] if len(names) > 1 else [""])
    for (row, column), mean in np.ndenumerate(grid):
        ink = "black" if np.asarray(image.norm(mean)) > 0.6 else "white"
        shown = f"{mean:,.0f}" if abs(mean) >= 100 else f"{mean:.3g}"
        axes.text(column, row, shown, ha="center", va="center", color=ink)
    figure.colorbar(image, label="mean score")
    add_title(figure, "Mean greedy score")
    return figure
