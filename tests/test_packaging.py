import ast
import importlib.metadata
import os
import re
import shutil
import site
import sys
import tomllib
import venv
import zipfile
from pathlib import Path

import pytest

from flappy_core.packages import PACKAGES
from tests.support import ROOT, TINY, flags, run, summary_of

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())


def test_the_wheel_has_every_module(wheel):
    others = {"benchmarks", "build", "examples", "runs", "tests"}
    assert {path.relative_to(ROOT).parts[0] for path in ROOT.glob("[!.]*/*.py")} - others == set(PACKAGES)
    modules = {str(path.relative_to(ROOT)) for package in PACKAGES for path in (ROOT / package).rglob("*.py")}
    assert {name for name in zipfile.ZipFile(wheel).namelist() if name.endswith(".py")} == modules


def test_every_package_that_is_imported_is_declared():
    def normal(name):
        return re.match(r"[\w.-]+", name)[0].lower().replace("_", "-")

    def undeclared(folders, requirements):
        nodes = [
            node
            for folder in folders
            for path in (ROOT / folder).rglob("*.py")
            for node in ast.walk(ast.parse(path.read_text()))
        ]
        names = [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
        names += [node.module for node in nodes if isinstance(node, ast.ImportFrom)]
        tops = {name.partition(".")[0] for name in names} - {
            *sys.stdlib_module_names,
            *PACKAGES,
            *folders,
            "benchmarks",
        }
        declared, homes = set(map(normal, requirements)), importlib.metadata.packages_distributions()
        return {top for top in tops if not declared & set(map(normal, homes.get(top, [top])))}

    project, extras = PROJECT["project"]["dependencies"], dict(PROJECT["project"]["optional-dependencies"])
    development, optional = extras.pop("dev"), [each for extra in extras.values() for each in extra]
    peers = re.findall(r"^\w.*", (ROOT / "benchmarks/peers/requirements.txt").read_text(), re.MULTILINE)
    assert undeclared([*PACKAGES, "examples"], project + optional) == {"ple"}  # which is not on PyPI
    assert undeclared(["tests"], project + optional + development) == set()
    assert undeclared(["benchmarks"], project + optional + peers) == {"torchrl"}  # the Makefile installs it apart


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    source = tmp_path_factory.mktemp("source")
    for name in PACKAGES:
        shutil.copytree(ROOT / name, source / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)
    run([sys.executable, "-m", "build", "--wheel", "--no-isolation", source])
    return next(source.glob("dist/*.whl"))


@pytest.fixture
def elsewhere(tmp_path, wheel):
    """A new environment with the wheel. It borrows the dependencies, but not the checkout's editable install."""
    venv.create(tmp_path / "env")
    python = tmp_path / "env/bin/python"
    run([sys.executable, "-m", "pip", "--python", python, "install", "--no-deps", "--no-index", wheel])
    packages = next(tmp_path.glob("env/lib/*/site-packages"))
    (packages / "dependencies.pth").write_text(site.getsitepackages()[0])
    return python, packages


def test_the_wheel_trains_from_another_folder_with_no_display(elsewhere):
    python, packages = elsewhere
    bare = {name: value for name, value in os.environ.items() if name not in ("DISPLAY", "PYTHONPATH")}
    assert run([python, "-c", "import learner; print(learner.__file__)"], env=bare).stdout.startswith(str(packages))
    run([python.with_name("flappy"), "train", *flags(TINY), "--run-dir", "run"], env=bare)
    assert summary_of("run")["updates"] == 40
    assert "mean" in run([python.with_name("flappy"), "evaluate", "run"], env=bare).stdout
    run([python.with_name("flappy"), "watch", "run", "--out", "bird.gif", "--seconds", 1], env=bare)
    assert Path("bird.gif").read_bytes().startswith(b"GIF89a")


def test_shares_no_name_with_dask_and_both_work_in_one_folder(elsewhere):
    dask = ROOT / ".venv" / "dask"
    if not dask.is_dir():
        pytest.skip("`make setup-ci` puts Dask into .venv/dask")
    (theirs,) = importlib.metadata.distributions(name="distributed", path=[str(dask)])
    their_names = {Path(file.parts[1]).stem for file in theirs.files if file.parts[0] == "distributed"}
    our_names = {path.stem for path in (ROOT / "distributed").iterdir()}
    assert "scheduler" in their_names and their_names & our_names <= {"__pycache__"}

    python, packages = elsewhere
    shutil.copytree(dask, packages, dirs_exist_ok=True)
    client = (
        "import distributed as d; print(d.Client(processes=False, dashboard_address=None).submit(abs, -3).result())"
    )
    assert run([python, "-c", client]).stdout == "3\n"
    run([python, "-m", "distributed.launch", *flags(TINY), "--run-dir", "run"])
    assert summary_of("run")["updates"] == 40
