"""One self-contained HTML page about one or more runs, or a sweep."""

import base64
import html
import io
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from matplotlib.figure import Figure

from distributed.monitoring.display import best_score
from flappy_apex.reports import charts
from flappy_apex.reports.records import Groups, Record
from flappy_core.errors import printable
from flappy_games.flappy.level import Level

_MOST_MAPS = 6
_LEAST_CHECKS = 5  # fewer make no curve, and the table has the verdict
_X_LABELS = {
    "training_seconds": "seconds of training",
    "steps": "steps played",
    "episodes": "episodes",
    "updates": "updates",
}
_CURVES = [  # file name, title, x, y, the y axis's label, and whether to draw a running mean
    ("score-by-time", "Score against time", "training_seconds", "score", "mean greedy score", False),
    ("score-by-steps", "Score against steps", "steps", "score", "mean greedy score", False),
    (
        "durations",
        "Episode durations, with their running mean",
        "episodes",
        "episode_length",
        "steps in an episode",
        True,
    ),
    ("loss", "Loss", "updates", "loss", "loss", True),
    ("q-values", "Q-values", "updates", "mean_q", "mean Q of the sampled actions", False),
    ("throughput", "Throughput", "training_seconds", "trained_per_second", "transitions trained a second", True),
    (
        "crashes",
        "Crashes that each check found",
        "updates",
        "proof_crashes",
        "crashes, counted up to about 1,000",
        False,
    ),
]
_STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; color: #1d2733; background: #f4f6f8 }
body { max-width: 1180px; margin: auto; padding: 24px }
h1 { font-size: 26px; margin: 0 0 16px; overflow-wrap: anywhere }
section, .runs { background: white; border: 1px solid #dde2e8; border-radius: 8px; padding: 14px 16px }
.runs { overflow-x: auto; margin-bottom: 16px } img { width: 100% }
main { display: grid; grid-template-columns: repeat(auto-fill, minmax(min(460px, 100%), 1fr)); gap: 16px }
table { border-collapse: collapse; width: 100% } th { color: #5f6b76; font-weight: 500 }
th, td { text-align: left; padding: 5px 16px 5px 0 } td { border-top: 1px solid #e6e9ed }
"""


class Chart(NamedTuple):
    name: str
    title: str
    png: bytes


def draw_charts(groups: Groups, as_trials: bool = False) -> list[Chart]:
    drawn = []
    makers = (_trial_scores, _curves, _maps) if as_trials else (_curves, _exploration, _learner_time, _maps)
    for name, title, figure in (chart for maker in makers for chart in maker(groups)):
        charts.add_title(figure, title)
        figure.savefig(buffer := io.BytesIO(), format="png")
        drawn.append(Chart(name, title, buffer.getvalue()))
    return drawn


def _finish(figure: Figure, groups: Groups) -> bool:
    """Add a legend where it helps, and say whether the chart has anything on it."""
    (axes,) = figure.axes
    if axes.lines and (len(groups) > 1 or any(len(members) > 1 for members in groups.values())):
        axes.legend(frameon=False, fontsize=8)
    return bool(axes.lines)


def _curves(groups: Groups) -> Iterator[tuple[str, str, Figure]]:
    records = [record for members in groups.values() for record in members]
    for name, title, x, y, label, smooth in _CURVES:
        figure, axes = charts.new_chart(_X_LABELS[x], label)
        if y == "proof_crashes" and all(len(record.series(x, y)[0]) < _LEAST_CHECKS for record in records):
            continue
        for number, (group, members) in enumerate(groups.items()):
            charts.plot_group(axes, [record.series(x, y) for record in members], group, number, smooth)
        if _finish(figure, groups):
            if y == "score":
                charts.mark_caps(axes, {cap for record in records for cap in record.series(x, "score_cap")[1]})
            yield name, title, figure


def _trial_scores(groups: Groups) -> Iterator[tuple[str, str, Figure]]:
    for name, title, field, label in (
        ("trial-scores", "Final score of each trial", "score", "mean greedy score"),
        ("trial-seconds", "Length of each trial", "seconds", "seconds of training"),
    ):
        figure, axes = charts.new_chart(label, "")
        for number, members in enumerate(groups.values()):
            values = [record.summary[field] for record in members if record.summary["outcome"] != "failed"]
            axes.plot(values, [number] * len(values), "o", color=charts.colour(number), alpha=0.6)
        axes.set_yticks(range(len(groups)), [charts.literal(group) for group in groups], fontsize=8)
        axes.set_ylim(len(groups) - 0.5, -0.5)
        yield name, title, figure


def _exploration(groups: Groups) -> Iterator[tuple[str, str, Figure]]:
    figure, axes = charts.new_chart("the actor's epsilon", "mean score of its training episodes")
    for number, (group, members) in enumerate(groups.items()):
        pairs = [
            (row[name.replace("score", "epsilon")], score)
            for record in members
            for row in record.rows
            for name, score in row.items()
            if name.startswith("actor_score/")
        ]
        if pairs:
            epsilons, scores = np.array(pairs).T
            bins = np.round(8 * np.log10(np.maximum(epsilons, 1e-9)))  # a decaying epsilon has too many values to plot
            curve = np.array([(epsilons[bins == b].mean(), scores[bins == b].mean()) for b in np.unique(bins)])
            charts.plot_group(axes, [(curve[:, 0], curve[:, 1])], group, number)
    if _finish(figure, groups):
        if all(np.asarray(line.get_xdata()).min() > 0 for line in axes.lines):
            axes.set_xscale("log")
        yield "return-by-epsilon", "Return by actor epsilon", figure


def _learner_time(groups: Groups) -> Iterator[tuple[str, str, Figure]]:
    figure, axes = charts.new_chart("percent of the learner's time", "")
    left, places = np.zeros(len(groups)), np.arange(len(groups))
    for number, part in enumerate(("updating", "waiting", "preparing", "sending")):
        columns = [[r.series("updates", f"learner_time/{part}")[1] for r in members] for members in groups.values()]
        shares = np.array([100 * np.concatenate(c).sum() / max(sum(map(len, c)), 1) for c in columns])
        bars = axes.barh(places, shares, 0.5, left=left, color=charts.colour(number), label=part)
        axes.bar_label(
            bars, [f"{share:.0f}" if share > 4 else "" for share in shares], label_type="center", color="white"
        )
        left += shares
    for place, group in zip(places, groups, strict=True):
        axes.text(0, place - 0.28, charts.literal(group), va="bottom", fontsize=9, clip_on=True)
    axes.set(yticks=[], xlim=(0, 100), ylim=(len(groups) - 0.5, -0.7))
    figure.legend(loc="outside lower center", ncols=4, frameon=False, fontsize=9)
    if left.any():
        yield "learner-time", "Where the learner's time went", figure


def _maps(groups: Groups) -> Iterator[tuple[str, str, Figure]]:
    for number, (record, *_) in enumerate(list(groups.values())[:_MOST_MAPS], 1):
        if record.policy and record.policy.game.get("env") == "flappy":
            level = Level(*(record.policy.game[name] for name in Level._fields))
            yield f"flap-map-{number}", f"Where the policy flaps: {record.name}", charts.flap_map(record.policy, level)


def _text(value: object) -> str:
    return html.escape(printable(value))


def _verdict(summary: dict[str, Any]) -> str:
    if proof := summary.get("proof"):
        return f"proved over {proof['states']:,} states"
    if not (check := summary.get("last_check")):
        return "not checked"
    return f"last check {check['verdict']}" + (f": {check['reason']}" if check["reason"] else "")


def _table_row(record: Record) -> dict[str, object]:
    summary = record.summary
    return {
        "Run": record.name,
        "Game": summary["env"],
        "Seed": summary["seed"],
        "Outcome": summary["outcome"] + (f": {summary['reason']}" if summary["outcome"] == "failed" else ""),
        "Best score": best_score(summary),
        "Proof": _verdict(summary),
        "Seconds": f"{summary['wall_seconds']:,.1f}",
        "Updates": f"{summary['updates']:,}",
        "Steps": f"{summary['steps']:,}",
        "Restarts": summary["restarts"],
    }


def runs_table(records: list[Record]) -> list[list[Any]]:
    rows = [_table_row(record) for record in records]
    return [list(rows[0]), *(list(row.values()) for row in rows)]


def page(subject: str, table: list[list[Any]], drawn: list[Chart], remark: str = "") -> str:
    """`table` has its heading first."""
    title, (heading, *rows) = _text(subject), table
    head = "".join(f"<th>{_text(name)}</th>" for name in heading)
    body = "".join(f"<tr>{''.join(f'<td>{_text(cell)}</td>' for cell in row)}</tr>" for row in rows)
    sections = "\n".join(
        f'<section><img alt="{_text(chart.title)}" '
        f'src="data:image/png;base64,{base64.b64encode(chart.png).decode()}"></section>'
        for chart in drawn
    )
    return (
        '<!doctype html>\n<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">\n'
        f"<title>flappy-apex: {title}</title><style>{_STYLE}</style>\n<h1>flappy-apex: {title}</h1>\n"
        f'<div class="runs"><table><tr>{head}</tr>{body}</table>{_text(remark)}</div>\n'
        f"<main>{sections or '<section>No metrics yet.</section>'}</main></html>\n"
    )
