"""Sends the driver's code to a cluster's nodes, and makes sure that no role runs any other."""

import hashlib
import os
import sys
from collections.abc import Collection
from pathlib import Path
from types import ModuleType

from flappy_core.errors import FlappyError
from flappy_core.packages import PACKAGES, is_installed, package_folder, source_files


def fingerprint() -> str:
    """Of the source that this process would import."""
    digest = hashlib.sha256()
    for path in (path for package in PACKAGES for path in source_files(package)):
        digest.update(path.read_bytes())
    return digest.hexdigest()[:12]


def settle_in(who: str, code: str) -> None:
    """What a worker does first: check that it has the driver's code, and go back to the folders Ray was kept from."""
    if (found := fingerprint()) != code:
        raise FlappyError(
            f"{who} would run other code ({found}) than the driver ({code}). "
            "Install the same version of flappy-apex on every node, and do not edit it during a run."
        )
    if home := os.environ.get("FLAPPY_HOME"):
        os.environ["HOME"] = home
    if folder := os.environ.get("FLAPPY_FOLDER"):
        os.chdir(folder)


def paths_to_ship(modules: Collection[str]) -> list[str]:
    """This project, the user's modules that are not installed, and whatever has been imported from beside those."""
    loaded = {name: path for name in list(sys.modules) if "." not in name and (path := _location(name))}
    own = {name: path for name, path in loaded.items() if name not in PACKAGES and not is_installed(path)}
    tops = {module.partition(".")[0] for module in modules}
    folders = {own[top].parent for top in tops & own.keys()} | ({Path.cwd()} if "__main__" in tops else set())
    beside = [path for name, path in own.items() if path.parent in folders and not name.startswith("__")]
    return list(dict.fromkeys(map(str, [*map(package_folder, PACKAGES), *beside])))


def _location(module: str) -> Path | None:
    """The file of a top-level module, or the folder of a package: of several, one that something was imported from."""
    attributes = getattr(sys.modules[module], "__dict__", {})
    if len(folders := list(attributes.get("__path__") or ())) > 1:
        files = [str(vars(part).get("__file__")) for part in attributes.values() if isinstance(part, ModuleType)]
        folders.sort(key=lambda each: not any(file.startswith(each) for file in files))
    found = next(iter(folders), None) or attributes.get("__file__")
    return Path(found).absolute() if isinstance(found, str) and os.path.exists(found) else None
