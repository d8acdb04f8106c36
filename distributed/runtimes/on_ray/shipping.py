"""Sends the driver's code to a cluster's nodes, and makes sure that no role runs any other."""

import hashlib
import os
import sys
import sysconfig
from pathlib import Path

from flappy_core.errors import FlappyError
from flappy_core.packages import PACKAGES, package_folder, source_files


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


def modules_to_ship(env: str) -> list[str]:
    """This project, and the module of the user's environment unless it is an installed one."""
    paths = list(map(package_folder, PACKAGES))
    module = sys.modules.get(env.partition(":")[0].partition(".")[0]) if ":" in env else None
    if module and module.__file__ and not module.__file__.startswith(sysconfig.get_path("purelib")):
        path = Path(module.__file__)
        paths.append(path.parent if path.name == "__init__.py" else path)
    return list(dict.fromkeys(map(str, paths)))
