"""Sends the driver's code to a cluster's nodes, and makes sure that no role runs any other."""

import hashlib
import os
import sys
import sysconfig
from importlib.util import find_spec
from pathlib import Path

from flappy_core.errors import FlappyError

_PACKAGES = ("actors", "flappy_apex", "flappy_core", "learner", "replay_server")


def _folders() -> list[Path]:
    specs = [find_spec(name) for name in _PACKAGES]
    return [Path(__file__).parents[1], *(Path(spec.origin).parent for spec in specs if spec and spec.origin)]


def fingerprint() -> str:
    """Of the source that this process would import."""
    ours, *others = _folders()
    digest = hashlib.sha256()
    # The folder `distributed` may hold Dask's files too, which differ between nodes and do not matter.
    files = [path for path in [*ours.glob("*.py"), *ours.glob("on_ray/*.py")] if not _is_dasks(path, ours)]
    for path in sorted(files) + [path for folder in others for path in sorted(folder.rglob("*.py"))]:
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


def _is_dasks(path: Path, folder: Path) -> bool:
    records = folder.parent.glob("distributed-*.dist-info/RECORD")
    return any(f"distributed/{path.name}," in record.read_text() for record in records)


def modules_to_ship(env: str) -> list[str]:
    """This project, and the module of the user's environment unless it is an installed one."""
    paths = _folders()
    module = sys.modules.get(env.partition(":")[0].partition(".")[0]) if ":" in env else None
    if module and module.__file__ and not module.__file__.startswith(sysconfig.get_path("purelib")):
        path = Path(module.__file__)
        paths.append(path.parent if path.name == "__init__.py" else path)
    return list(dict.fromkeys(map(str, paths)))
