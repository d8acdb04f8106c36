"""Chart one or more runs, finished or not, in a single HTML page. Runs that differ only by seed are grouped."""

from pathlib import Path

from distributed.flags import Parser
from flappy_apex.commands.shared import add_json, emit, writing
from flappy_apex.run_records import Record
from flappy_core.errors import InputError
from flappy_core.extras import require


def run(arguments: list[str]) -> int:
    parser = Parser("flappy report", __doc__)
    parser.add_argument("runs", nargs="+", type=Path, metavar="RUN", help="Run folders.")
    parser.add_argument("--out", type=Path, metavar="FILE", help="The page. [report.html, in the run if there is one]")
    parser.add_argument("--png", type=Path, metavar="FOLDER", help="Also write each chart there as a PNG.")
    add_json(parser)
    options = parser.parse(arguments)
    require("report", "a report", "matplotlib")
    folders = [path.parent if path.suffix == ".msgpack" else path for path in options.runs]
    out = options.out or (folders[0] if len(folders) == 1 else Path()) / "report.html"
    if out.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"--out ({out}) must end in .html")
    records = [Record.read(folder) for folder in folders]
    from flappy_apex.reporting import draw_charts, page

    drawn = draw_charts(records)
    pictures = {options.png / f"{chart.name}.png": chart.png for chart in drawn} if options.png else {}
    for path, data in ({out: page(records, drawn).encode()} | pictures).items():
        with writing(path) as draft:
            draft.write_bytes(data)
    also = f", and {len(pictures)} charts in {options.png}" * bool(pictures)
    emit(options.json, {"path": str(out), "pngs": list(map(str, pictures))}, f"Wrote {out}{also}")
    return 0
