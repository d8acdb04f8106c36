"""The docs' `sh` and `python` examples run, and their tables of settings and metrics are complete."""

import re
import shlex
import sys

import pytest

from distributed.options.flags import show
from distributed.options.resolve import fields, with_defaults
from tests.flappy_games.gym.toys import Noise
from tests.support import FLAPPY, ROOT, a_game, run, starts_ray

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
RELEASED = ROOT / "tests/data/released-docs"
MARK = "<!-- `python -m tests.test_docs` writes the rest of this page. -->\n"


def examples(page):
    """Each Python program and each line of shell, as a command. One that starts with a file's name is saved there."""
    blocks = re.findall(r"^```(sh|python)\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)
    for language, code in blocks:
        if language == "python":
            saved = re.match(r"# (\w+\.py)\n", code)
            yield [sys.executable, "-c", f"open({saved[1]!r}, 'w').write({code!r})" if saved else code]
            continue
        for program, *arguments in map(shlex.split, code.splitlines()):
            assert program == "flappy"
            yield [*FLAPPY, *arguments]


@pytest.mark.parametrize(
    "name", sorted({page.name for page in [*PAGES[1:], *RELEASED.iterdir()] if any(examples(page))})
)
@starts_ray
def test_examples_run_and_so_do_those_of_the_last_release(name):
    today, released = ([*examples(page)] if page.exists() else [] for page in (ROOT / "docs" / name, RELEASED / name))
    anywhere = [command for page in PAGES[1:] for command in examples(page)]
    for command in today + [command for command in released if command not in anywhere]:
        run(command)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for link in re.findall(r"\]\((?!https?:)([^)]+)\)", page.read_text()):
        name, _, anchor = link.partition("#")
        target = page.parent / (name or page.name)
        assert target.exists(), link
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings], link


def settings_tables():
    games = {"bars": with_defaults({"env": "bars"}), "Gymnasium": with_defaults({"env": "any"})}
    lines, section = [], None
    for name, field in fields().items():
        if name.rpartition(".")[0] != section:
            section = name.rpartition(".")[0]
            lines += ["", f"## {section or 'The run and its game'}", "", "| Setting | Default | |", "|---|---|---|"]
        others = [
            f"{game}: {show(v[name])}"
            for game, v in games.items()
            if name != "env" and v.get(name, field.default) != field.default
        ]
        choices = re.findall(r"'([\w-]+)'", str(field.annotation)) if "Literal" in str(field.annotation) else []
        meaning = field.description + f" One of {', '.join(f'`{choice}`' for choice in choices)}." * bool(choices)
        lines.append(f"| `{name}` | {'; '.join([show(field.default), *others])} | {meaning} |")
    return "\n".join(lines) + "\n"


def picture_defaults():
    games = {
        "Flappy Bird": with_defaults({"view": "pixels"}),
        "On PLE": with_defaults({"view": "pixels", "engine": "ple"}),
        "Your own": with_defaults({"env": "any"}, a_game(env=Noise).defaults_once_tried()),
        "MinAtar": with_defaults({"env": "MinAtar/"}),
        "Atari": with_defaults({"env": "ALE/"}),
    }
    lines = ["", f"| Setting | {' | '.join(games)} |", "|---" * (len(games) + 1) + "|"]
    for name, field in fields().items():
        values = [each.get(name, field.default) for each in games.values()]
        if name not in ("env", "engine", "view", "until") and any(value != field.default for value in values):
            lines.append(f"| `{name}` | {' | '.join(map(show, values))} |")
    return "\n".join(lines) + "\n"


WRITTEN = {ROOT / "docs/settings.md": settings_tables, ROOT / "docs/pixels.md": picture_defaults}


@pytest.mark.parametrize("page", WRITTEN, ids=lambda page: page.name)
def test_the_tables_of_defaults_are_current(page):
    assert page.read_text().partition(MARK)[2] == WRITTEN[page]()


def test_every_metric_is_explained(proved_run):
    page = (ROOT / "docs/monitoring.md").read_text()
    assert [name for row in proved_run.metrics() for name in row if f"`{name}`" not in page] == []


if __name__ == "__main__":
    for page, tables in WRITTEN.items():
        page.write_text(page.read_text().partition(MARK)[0] + MARK + tables())
