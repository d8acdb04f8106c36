"""Everything about a run that is decided, and can be refused, before any role starts."""

import math
import os
import secrets
import sys
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from distributed.options.presets import Values
from distributed.options.resolve import resolve
from distributed.options.settings import BUDGETS, Settings
from distributed.recovery.mirroring import Mirror, anchored, is_url
from distributed.recovery.reopening import recheck_proof, recover, reopen
from distributed.recovery.resuming import resumed_settings
from distributed.resources import admit
from flappy_core.errors import InputError
from flappy_core.policy.policy import Layer
from flappy_core.storage.checkpoints import Checkpoint
from flappy_core.storage.ledger import Ledger
from flappy_core.storage.run_folder import RunFolder
from flappy_core.task import Task
from flappy_core.user_code import permit
from flappy_games.catalog import make_task, protocol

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
    ledger: Ledger
    checkpoint: Checkpoint | None
    mirror: Mirror | None

    @property
    def result(self) -> dict[str, Any] | None:
        """The summary of a resumed run that has finished and been given no more to do."""
        result, best = self.ledger.result, self.ledger.best
        if not (result and best and result.get("final_evaluation")) or self.ledger.rivals:
            return None
        if self.checkpoint and self.checkpoint.updates > result.get("updates", 0):
            return None
        fields = {"until": self.until, "target_score": self.target, "best_updates": best["updates"]}
        if any(result.get(name) != value for name, value in fields.items()):
            return None
        if result.get("outcome") == "budget" and (budget := result.get("budget")) in BUDGETS:
            return result if result.get(BUDGETS[budget], 0) >= (getattr(self.settings, budget) or math.inf) else None
        return result if result.get("outcome") in ("proved", "solved") else None


def in_ray_session() -> bool:
    return "ray" in sys.modules and sys.modules["ray"].is_initialized()


def make_plan(given: Values, resume: Path | str | None, notify: Callable[[str], None]) -> Plan:
    with ExitStack() as on_error:
        ledger = checkpoint = mirror = None
        if resume is None:
            settings = resolve(given)
        else:
            if is_url(resume):
                given, mirror = {"mirror": resume} | given, Mirror(anchored(str(resume)))
                folder = mirror.download(given.get("run_dir"), on_error)
            else:
                on_error.callback((folder := reopen(resume, given)).unlock)
            ledger, checkpoint = recover(folder, notify)
            if checkpoint is None:
                notify(f"{folder.path} has no checkpoint yet, so its training starts from the beginning")
            settings = resumed_settings(ledger.settings, given)
        permit(settings.env, named="env" in given)
        address = None if settings.serial else settings.address or os.environ.get("RAY_ADDRESS") or None
        address = None if address == "local" else address
        on_cluster = not settings.serial and (address is not None or in_ray_session())
        chosen = {
            "seed": secrets.randbelow(2**31) if settings.seed is None else settings.seed,
            "actors": settings.actors if on_cluster else settings.local_actors,
            "mirror": _mirror_url(settings.mirror, stored="mirror" not in given),
        }
        settings = settings.model_copy(update=chosen)
        task = make_task(settings)
        if checkpoint:
            task = replace(task, fixed=tuple(Layer(*arrays) for arrays in checkpoint.state["features"]))
        admit(settings, task, on_cluster)
        until, target = _goal(settings, notify)
        if mirror is None or mirror.url != settings.mirror:
            mirror = Mirror(settings.mirror) if settings.mirror else None
        if ledger is None:
            on_error.callback((folder := RunFolder.create(settings.run_dir)).abandon)
            ledger = Ledger(folder, secrets.token_hex(4), settings.model_dump(mode="json"))
        recheck_proof(ledger, settings, notify)
        plan = Plan(settings, task, ledger.folder, until, target, address, ledger, checkpoint, mirror)
        number = int(checkpoint.path.name) if checkpoint else 0
        if mirror and plan.result and mirror.has_finished(plan.result, number):
            plan = replace(plan, mirror=None)  # there is nothing to write, so it stays with its writer
        elif mirror:
            mirror.claim(ledger, number)
        on_error.pop_all()
    return plan


def _mirror_url(url: str | None, stored: bool) -> str | None:
    if url and stored and anchored(url) != url and not os.path.exists(anchored(url).removeprefix("file://")):
        raise InputError(f"the run's mirror, {url}, is relative to another folder. Give --mirror again.")
    return url and anchored(url)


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
    from flappy_games.flappy.proof.solve import TooLargeError, survivable

    try:
        return max(settings.width, settings.height) > _LARGEST_SOLVED or survivable(settings.level)
    except TooLargeError:
        return True
