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

from distributed.experiment import Experiment, make_experiment, try_game
from distributed.options.init_from import source_path
from distributed.options.recipes import Values
from distributed.options.resolve import resolve, spells_none
from distributed.options.settings import BUDGETS, Settings
from distributed.recovery.mirroring import Mirror, anchored, is_url
from distributed.recovery.reopening import recheck_proof, recover, reopen
from distributed.recovery.resuming import resumed_experiment, resumed_settings
from flappy_core.errors import InputError
from flappy_core.storage.checkpoints import Checkpoint
from flappy_core.storage.ledger import Ledger
from flappy_core.storage.run_folder import RunFolder
from flappy_core.user_code import UserCode
from flappy_games.game import Game


@dataclass(frozen=True)
class Plan(Experiment):
    modules: set[str]
    """Those that define the user's code."""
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
            reached = max(result.get(BUDGETS[budget], 0), result.get(budget) or 0)  # time is held back for scoring
            return result if reached >= (getattr(self.settings, budget) or math.inf) else None
        return result if result.get("outcome") in ("proved", "solved") else None


def in_ray_session() -> bool:
    return "ray" in sys.modules and sys.modules["ray"].is_initialized()


def make_plan(given: Values, resume: Path | str | None, notify: Callable[[str], None]) -> Plan:
    with ExitStack() as on_error:
        ledger = checkpoint = mirror = game = None
        given = (code := UserCode()).adopt(given)
        if given.get("init_from") is not None and not spells_none(str(given["init_from"])):
            given["init_from"] = source_path(given["init_from"])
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
            if "env" in given:
                given["env"] = code.stand_in(given["env"], ledger.settings["env"])
            settings = resumed_settings(ledger.settings, given)
        code.permit(dict(settings))
        if resume is None:
            settings, game = try_game(given, settings, code)
        address = None if settings.serial else settings.address or os.environ.get("RAY_ADDRESS") or None
        address = None if address == "local" else address
        on_cluster = not settings.serial and (address is not None or in_ray_session())
        chosen = {
            "seed": secrets.randbelow(2**31) if settings.seed is None else settings.seed,
            "actors": settings.actors if on_cluster else settings.local_actors,
            "mirror": _mirror_url(settings.mirror, stored="mirror" not in given),
        }
        settings = settings.model_copy(update=chosen)
        if checkpoint:
            experiment, checkpoint = resumed_experiment(settings, checkpoint, code, on_cluster)
        else:
            experiment = make_experiment(settings, code, on_cluster, game)
        settings = experiment.settings
        until, target = _goal(settings, experiment.game, notify)
        if mirror is None or mirror.url != settings.mirror:
            mirror = Mirror(settings.mirror) if settings.mirror else None
        if ledger is None:
            on_error.callback((folder := RunFolder.create(settings.run_dir)).abandon)
            ledger = Ledger(folder, secrets.token_hex(4), settings.model_dump(mode="json"))
        recheck_proof(ledger, settings, notify)
        parts = settings, experiment.game, experiment.task, experiment.blueprint, experiment.shapes
        modules = code.modules(dict(settings))
        plan = Plan(*parts, modules, ledger.folder, until, target, address, ledger, checkpoint, mirror)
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


def _goal(settings: Settings, game: Game, notify: Callable[[str], None]) -> tuple[str, float | None]:
    max_score, target = game.scoring.max_score, game.scoring.target
    target = target if settings.target_score is None else settings.target_score
    if max_score is not None and target is not None and target > max_score:
        raise InputError(f"target_score ({target:g}) cannot be met: evaluation games stop at {max_score:,g}")
    if settings.until == "score" and target is None:
        notify(f"{settings.env} has no reward threshold and there is no target_score, so a budget will end the run")
    if settings.until == "proof" and not game.can_be_survived():
        notify(f"No player can survive {game} for ever, so no proof exists. Training for score instead.")
        return "score", target
    return settings.until, target
