"""Chart runs or a sweep, finished or not, in a single HTML page. Runs that differ only by seed are grouped."""

from pathlib import Path
from typing import TYPE_CHECKING

from distributed.options.flags import Parser
from flappy_apex.commands.shared import add_json, emit, user_path
from flappy_apex.reports.records import Record, group_by_point, group_by_settings
from flappy_apex.sweeps.plan import Sweep, ranking_table
from flappy_core.errors import InputError
from flappy_core.extras import require
from flappy_core.storage.files import writing

if TYPE_CHECKING:
    from flappy_apex.reports.page import Chart

_MOST_POINTS = 8  # more lines than this cannot be told apart


def run(arguments: list[str]) -> int:
    parser = Parser("flappy report", __doc__)
    parser.add_argument(
        "runs", nargs="+", type=user_path, metavar="RUN", help="Run folders, or the folder of one sweep."
    )
    parser.add_argument(
        "--out", type=user_path, metavar="FILE", help="The page. [report.html, in the run if there is one]"
    )
    parser.add_argument("--png", type=user_path, metavar="FOLDER", help="Also write each chart there as a PNG.")
    add_json(parser)
    options = parser.parse(arguments)
    require("report", "a report", "matplotlib")
    folders = [path.parent if path.suffix == ".msgpack" else path for path in options.runs]
    out = options.out or (folders[0] if len(folders) == 1 else Path()) / "report.html"
    if out.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"--out ({out}) must end in .html")
    html, drawn = _of_sweep(folders) if any((f / "sweep.json").is_file() for f in folders) else _of_runs(folders)
    pictures = {options.png / f"{chart.name}.png": chart.png for chart in drawn} if options.png else {}
    for path, data in ({out: html.encode()} | pictures).items():
        with writing(path) as draft:
            draft.write_bytes(data)
    also = f", and {len(pictures)} charts in {options.png}" * bool(pictures)
    emit(options.json, {"path": str(out), "pngs": list(map(str, pictures))}, f"Wrote {out}{also}")
    return 0


def _of_runs(folders: list[Path]) -> tuple[str, list["Chart"]]:
    records = [Record.read(folder) for folder in folders]
    from flappy_apex.reports.page import draw_charts, page, runs_table

    drawn = draw_charts(group_by_settings(records))
    return page(records[0].name if len(records) == 1 else f"{len(records)} runs", runs_table(records), drawn), drawn


def _of_sweep(folders: list[Path]) -> tuple[str, list["Chart"]]:
    if len(folders) > 1:
        raise InputError("a sweep gets a report of its own, so give only its folder")
    if not (ranking := (sweep := Sweep.read(folders[0])).ranking()):
        raise InputError(f"no trial of {folders[0]} has finished yet")
    from flappy_apex.reports.page import draw_charts, page

    drawn = draw_charts(group_by_point(sweep, ranking[:_MOST_POINTS]), as_trials=True)
    remark = f"The charts show the best {_MOST_POINTS} points." * (len(ranking) > _MOST_POINTS)
    return page(folders[0].resolve().name, ranking_table(ranking), drawn, remark), drawn
