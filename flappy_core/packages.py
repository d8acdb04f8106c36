"""Where code lies: the project's own source, wherever this process imports it from, and what is installed."""

import os
import site
import sys
import sysconfig
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import find_spec
from pathlib import Path

from flappy_core.errors import InputError

PACKAGES = ("actors", "distributed", "flappy_apex", "flappy_core", "flappy_games", "learner", "replay_server")


def package_folder(package: str) -> Path:
    spec = find_spec(package)
    assert spec is not None and spec.submodule_search_locations is not None
    # `distributed` has no __init__.py, so any folder of that name on the path counts as a part of it.
    return next(folder for folder in map(Path, spec.submodule_search_locations) if _is_ours(folder))


def _is_ours(folder: Path) -> bool:
    return folder.name != "distributed" or (folder / "launch.py").is_file()


def source_files(package: str) -> list[Path]:
    """In a fixed order, and without Dask's, which share the folder `distributed` where both are installed."""
    folder = package_folder(package)
    dask = "\n".join(record.read_text() for record in folder.parent.glob("distributed-*.dist-info/RECORD"))
    return [path for path in sorted(folder.rglob("[!.]*.py")) if f"{path.relative_to(folder.parent)}," not in dask]


def is_installed_package(path: Path) -> bool:
    roots = [*site.getsitepackages(), site.getusersitepackages()]
    return any(path.resolve().is_relative_to(os.path.realpath(root)) for root in roots)


def is_installed(path: Path) -> bool:
    """As a package, or with Python itself."""
    return is_installed_package(path) or path.resolve().is_relative_to(os.path.realpath(sysconfig.get_path("stdlib")))


def needs_current_folder(top: str) -> bool:
    """Whether a user's module is sought there too. A folder of its name with no __init__.py does not hide it."""
    spec = find_spec(top)
    return spec is None or spec.origin is None


def find_users_spec(top: str) -> ModuleSpec | None:
    return PathFinder.find_spec(top, [*sys.path, os.getcwd()]) if needs_current_folder(top) else find_spec(top)


def refuse_shadowing() -> None:
    """A user's own `learner.py`, beside their script, would be imported in place of this project's package."""
    home = Path(__file__).resolve().parent.parent
    for package in PACKAGES:
        spec = find_spec(package)
        file = Path(spec.origin).resolve() if spec and spec.origin else home / package
        if not (file.is_relative_to(home / package) or is_installed(file)):  # Dask's `distributed` takes ours in
            hider = file.parent if file.name == "__init__.py" else file
            raise InputError(f"{hider} hides flappy-apex's own package `{package}`. Rename it, or run from elsewhere.")
