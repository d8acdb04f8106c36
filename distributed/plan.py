"""Everything about a run that is decided, and can be refused, before any role starts."""

import os
import secrets
import sys
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path

from actors.games.catalog import make_task, protocol
from distributed.admission import admit
from distributed.layering import resolve
from distributed.mirroring import Mirror, is_url
from distributed.presets import Values
from distributed.resuming import resumed_settings
from distributed.settings import Settings
from flappy_core.checkpoints import Checkpoint, newest_checkpoint
from flappy_core.errors import InputError
from flappy_core.policy import Layer
from flappy_core.run_folder import RunFolder
from flappy_core.task import Task

_LARGEST_SOLVED = 2000  # a larger screen would hold the start up for minutes


@dataclass(frozen=True)
class Plan:
    settings: Settings
    task: Task
    folder: RunFolder
    """Locked; whoever runs the plan unlocks it."""
    until: str
    target: float | None
    address: str | None
    """The cluster to join, if any."""
    run_id: str
    checkpoint: Checkpoint | None
    mirror: Mirror | None


def in_ray_session() -> bool:
    return "ray" in sys.modules and sys.modules["ray"].is_initialized()


def make_plan(given: Values, resume: Path | str | None, notify: Callable[[str], None]) -> Plan:
    with ExitStack() as on_error:
        folder = checkpoint = None
        if resume is None:
            settings = resolve(given)
        else:
            if is_url(resume):
                given = {"mirror": resume} | given
                folder = Mirror(str(resume)).download(given.get("run_dir"))
            else:
                folder = _reopen(resume, given)
            on_error.callback(folder.unlock)
            checkpoint = newest_checkpoint(folder.checkpoints, notify)
            settings = resumed_settings(checkpoint, given)
        address = None if settings.serial else settings.address or os.environ.get("RAY_ADDRESS") or None
        address = None if address == "local" else address
        on_cluster = not settings.serial and (address is not None or in_ray_session())
        chosen = {
            "seed": secrets.randbelow(2**31) if settings.seed is None else settings.seed,
            "actors": settings.actors if on_cluster else settings.local_actors,
        }
        settings = settings.model_copy(update=chosen)
        task = make_task(settings)
        if checkpoint:
            task = replace(task, fixed=tuple(Layer(*arrays) for arrays in checkpoint.state["features"]))
        admit(settings, task, on_cluster)
        until, target = _goal(settings, notify)
        run_id = checkpoint.state["run_id"] if checkpoint else secrets.token_hex(4)
        if mirror := Mirror(settings.mirror) if settings.mirror else None:
            mirror.claim(run_id, _last_number(checkpoint.path.parent) if checkpoint else 0)
        folder = folder or RunFolder.create(settings.run_dir)
        on_error.pop_all()
    return Plan(settings, task, folder, until, target, address, run_id, checkpoint, mirror)


def _last_number(checkpoints: Path) -> int:
    """Of the checkpoints made here, damaged ones included."""
    return max(int(path.name.rpartition("-")[2]) for path in checkpoints.glob("*[0-9]"))


def _reopen(resume: Path | str, given: Values) -> RunFolder:
    folder = RunFolder(resume)
    if given.get("run_dir") and Path(given["run_dir"]).expanduser().resolve() != folder.path.resolve():
        raise InputError("a resumed run stays in its own folder, so leave out run_dir")
    if not (folder.checkpoints.is_dir() or folder.config.is_file()):
        raise InputError(f"nothing to resume: {folder.path} is not a run folder")
    folder.lock()
    return folder


def _goal(settings: Settings, notify: Callable[[str], None]) -> tuple[str, float | None]:
    max_score, _, target = protocol(settings)
    target = target if settings.target_score is None else settings.target_score
    if max_score is not None and target is not None and target > max_score:
        raise InputError(f"target_score ({target:g}) cannot be met: evaluation games stop at {max_score:,g}")
    if settings.until == "score" and target is None:
        notify(f"{settings.env} has no reward threshold and there is no target_score, so a budget will end the run")
    if settings.until == "proof" and not _can_be_survived(settings):
        notify(f"No player can survive {settings.level} for ever, so no proof exists. Training for score instead.")
        return "score", target
    return settings.until, target


def _can_be_survived(settings: Settings) -> bool:
    """A level too large to solve gets the benefit of the doubt."""
    from actors.proof.solve import TooLargeError, survivable

    try:
        return max(settings.width, settings.height) > _LARGEST_SOLVED or survivable(settings.level)
    except TooLargeError:
        return True
