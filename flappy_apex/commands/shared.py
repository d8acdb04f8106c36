"""The arguments and the output that the commands have in common."""

import json
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from distributed.options.flags import Parser
from flappy_core.errors import printable

LEVEL = ("width", "height", "pipe_gap")


def policy_parser(command: str, description: str | None, prints_result: bool = True) -> Parser:
    parser = Parser(f"flappy {command}", description)
    parser.add_argument("policy", metavar="POLICY", help="A run folder or a policy file.")
    if prints_result:
        add_json(parser)
    return parser


def user_path(text: str) -> Path:
    """A shell leaves `~` alone inside quotes and after `=`."""
    return Path(os.path.expanduser(text))


def add_json(parser: Parser) -> None:
    parser.add_argument("--json", action="store_true", help="Print the result as JSON.")


def emit(as_json: bool, result: Any, *lines: str) -> None:
    print(json.dumps(result) if as_json else "\n".join(map(printable, lines)))


def note(message: str) -> None:
    """Progress goes to standard error, so that standard output holds only the result."""
    with suppress(OSError):
        print(printable(message), file=sys.stderr, flush=True)


def table(rows: list[list[Any]]) -> list[str]:
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return ["  ".join(cell.rjust(width) for cell, width in zip(row, widths, strict=True)) for row in cells]


def beside(source: str, name: str) -> Path:
    """Where a command's output goes by default: into the run folder, or next to the policy file."""
    path = Path(source).expanduser()
    return (
        path / name
        if path.is_dir()
        else path.with_name(name if name.startswith(f"{path.stem}.") else f"{path.stem}-{name}")
    )


@contextmanager
def progress_bar(label: str) -> Iterator[Callable[[float], None]]:
    """Gives a function to call with the share done. The bar shows only on a terminal."""
    if not sys.stderr.isatty():
        yield lambda _: None
        return
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task(label, total=1.0)
        yield lambda share: bar.update(task, completed=share)
