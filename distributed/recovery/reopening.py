"""Finds what a run has left in its folder, whatever is missing or damaged."""

import secrets
import shutil
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from distributed.options.recipes import Values
from distributed.options.settings import Settings
from distributed.options.settings_file import read_settings
from distributed.recovery.migration import best_of, stored_settings
from flappy_core.errors import InputError
from flappy_core.policy.policy import Policy
from flappy_core.progress import finish
from flappy_core.storage.checkpoints import Checkpoint, newest_checkpoint, numbered
from flappy_core.storage.ledger import Ledger
from flappy_core.storage.run_folder import RunFolder, lasting
from flappy_games.catalog import make_game


def reopen(resume: Path | str, given: Values) -> RunFolder:
    """Locked."""
    found, folder = RunFolder(resume), RunFolder(lasting(resume))
    if given.get("run_dir") and lasting(given["run_dir"]).resolve() != folder.root.resolve():
        raise InputError("a resumed run stays in its own folder, so leave out run_dir")
    if found.holds_a_run() and not folder.root.exists():  # it came with a Ray job, and would go with it
        shutil.copytree(found.root, folder.root)
    if not folder.holds_a_run():
        raise InputError(f"nothing to resume: {folder.path} is not a run folder")
    folder.lock()
    return folder


def recover(folder: RunFolder, notify: Callable[[str], None]) -> tuple[Ledger, Checkpoint | None]:
    """A run that ended before its first checkpoint has none."""
    ledger, summary = Ledger.read(folder), {}
    with suppress(InputError):
        summary = folder.read_summary()
    if ledger:
        ledger.recover_policy_file()  # even if no checkpoint turns out to be whole
    checkpoint = None
    if numbered(folder.checkpoints) or summary.get("checkpoints"):
        checkpoint = newest_checkpoint(folder.checkpoints, notify)
    if ledger is None:
        (ledger := _rebuilt(folder, checkpoint, summary)).recover_policy_file()
    return ledger, checkpoint


def _rebuilt(folder: RunFolder, checkpoint: Checkpoint | None, summary: dict[str, Any]) -> Ledger:
    """For a folder whose ledger is damaged, or that is from before there were ledgers."""
    if checkpoint is None:
        settings = stored_settings(read_settings(folder.config) | {"mirror": summary.get("mirror")})
        return Ledger(folder, summary.get("run_id") or secrets.token_hex(4), settings.model_dump(mode="json"))
    state = checkpoint.state
    result = summary if summary.get("updates") == checkpoint.updates else None
    claims = state.get("mirror_claims", [])
    return Ledger(folder, state["run_id"], state["settings"], best_of(checkpoint), result, claims)


def recheck_proof(ledger: Ledger, settings: Settings, notify: Callable[[str], None]) -> None:
    """A stored proof was made with the rules and the checker of its day, or by someone else."""
    if not (ledger.best and ledger.best["proof"]):
        return
    budget = max(settings.evaluation.proof_states, 2 * ledger.best["proof"]["states"])
    if (verdict := finish(make_game(settings).check(Policy.unpack(ledger.best["policy"]), budget)).verdict) != "proved":
        notify(f"The stored policy's proof no longer holds: the check now says {verdict}")
        ledger.best, ledger.result = ledger.best | {"proof": None, "terms": None}, None
