"""Runs a plan on Ray or in this process. The command line and the Python API both come through here."""

import errno
import time
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from distributed.control.coordinator import Coordinator
from distributed.control.stopping import Stop
from distributed.monitoring.callback import Callback, RowCallback
from distributed.monitoring.closing import closing_lines
from distributed.monitoring.display import Display
from distributed.monitoring.summary import Summary
from distributed.options.recipes import Values
from distributed.options.settings_file import settings_text
from distributed.plan import Plan, make_plan
from distributed.precompile import one_of_each, precompile, precompile_once_here
from distributed.recovery.resuming import resumed_settings
from distributed.resources import disk_notice
from distributed.runtimes.runtime import Runtime
from distributed.runtimes.serial import SerialRuntime
from flappy_core.errors import FlappyError
from flappy_core.policy.policy import POLICY_FILE
from flappy_core.storage.checkpoints import numbered
from flappy_core.storage.files import write_atomically


def train(
    given: Values,
    resume: Path | str | None,
    display: Display,
    stop: Stop,
    began: float | None = None,
    owns_process: bool = False,
    callback: RowCallback | None = None,
) -> tuple[Path, dict[str, Any]]:
    """The run's folder and its last summary. With `owns_process`, the caller ends Ray's processes as it exits."""
    began = began or time.monotonic()
    watcher = Callback(callback)
    with ExitStack() as cleanup:
        cleanup.callback(display.close)
        display.phase("Trying the game and the network")
        plan = make_plan(given, resume, display.say)
        cleanup.callback(plan.folder.unlock)
        if result := plan.result:
            return plan.folder.path, _repeat(plan, result, display)
        session = _Session(plan, Summary(plan, began), display, stop, watcher)
        session.run(cleanup, owns_process)
    if watcher.error:
        raise watcher.error
    return plan.folder.path, session.summary.snapshot()


def _repeat(plan: Plan, result: dict[str, Any], display: Display) -> dict[str, Any]:
    """A finished run's figures stand. Only where it lies may have changed."""
    result = result | {
        "policy": str(plan.folder.path / POLICY_FILE),
        "checkpoints": [path.name for path in numbered(plan.folder.checkpoints)],
        "mirror": plan.settings.mirror,
    }
    try:
        _store_settings(plan)
        plan.folder.write_summary(result)
    except OSError as error:
        raise _explained(error, plan) from error
    if plan.mirror:
        plan.mirror.upload(plan.folder)
    for line in (
        f"{plan.folder.path} has already finished.",
        *closing_lines(result, str(plan.folder.path), plan.settings, plan.game),
    ):
        display.say(line)
    return result


class _Session:
    """One stretch of training, from a command to its exit."""

    def __init__(self, plan: Plan, summary: Summary, display: Display, stop: Stop, callback: Callback) -> None:
        self._plan, self.summary, self._display, self._stop, self._callback = plan, summary, display, stop, callback
        self._concluded = False

    def run(self, cleanup: ExitStack, owns_process: bool) -> None:
        ledger, summary, display = self._plan.ledger, self.summary, self._display
        before, checkpoints = ledger.settings, summary["checkpoints"]
        try:
            _store_settings(self._plan)
            summary.write()
            self._stop.last_words.append(self._cut_short)
            display.say(_opening_line(self._plan))
            if notice := disk_notice(self._plan.settings, self._plan.task, self._plan.folder.root):
                display.say(notice)
            self._plan, runtime = _open_runtime(self._plan, owns_process, display)
            cleanup.callback(runtime.close)
            _store_settings(self._plan)  # a cluster decides the number of actors
            if runtime.dashboard:
                summary.update({"dashboard": runtime.dashboard})
                display.say(f"Dashboard: {runtime.dashboard} (`ray get-auth-token` prints its token)")
            coordinator = Coordinator(self._plan, runtime, summary, display, self._stop, self._callback)
            self._stop.rescue = lambda seconds: coordinator.rescue(seconds) and self._after_rescue()
            coordinator.run()
            self._store_result()
        except KeyboardInterrupt:
            self._cut_short()
            raise
        except Exception as error:
            self._stop.can_save = True
            failure = _explained(error, self._plan)
            summary.update({"outcome": "failed", "reason": str(failure)})
            self._conclude()
            if summary["checkpoints"] == checkpoints:  # settings that only made it fail must not stand
                with suppress(OSError):
                    _store_settings(replace(self._plan, settings=resumed_settings(before, {})))
            with suppress(FlappyError):
                self._upload()
            if failure is error:
                raise
            raise failure from error
        self._conclude()

    def _store_result(self) -> None:
        self.summary.update(self.summary.snapshot())  # its times stand from here on
        if (result := self.summary.write())["outcome"] not in ("interrupted", "stopped"):
            self._plan.ledger.result = result
            self._plan.ledger.write()
        self._upload()

    def _upload(self) -> None:
        plan = self._plan
        if plan.mirror and self.summary["checkpoints"] and not plan.ledger.rivals:
            plan.mirror.upload(plan.folder)

    def _after_rescue(self) -> bool:
        try:
            self._store_result()
        except (FlappyError, OSError) as error:
            self._display.say(str(error))
        return True

    def _cut_short(self) -> None:
        if self.summary["outcome"] == "running":
            self.summary.update({"outcome": "interrupted"})
        self._conclude()

    def _conclude(self) -> None:
        if self._concluded:
            return
        self._concluded = True
        self._display.close()
        self._plan.folder.free_reserve()
        with suppress(OSError):
            self.summary.write()
        for line in closing_lines(
            self.summary.snapshot(), str(self._plan.folder.path), self._plan.settings, self._plan.game
        ):
            self._display.say(line)


def _store_settings(plan: Plan) -> None:
    plan.ledger.settings = plan.settings.model_dump(mode="json")
    plan.ledger.write()
    write_atomically(plan.folder.config, settings_text(plan.settings).encode())


def _opening_line(plan: Plan) -> str:
    settings, game = plan.settings, plan.game
    where = "in one process" if settings.serial else "on Ray"
    if plan.checkpoint:
        return f"Resuming {plan.folder.path} from update {plan.checkpoint.updates:,}: {game}, {where}"
    return f"Training {game} {where}, with seed {settings.seed}, into {plan.folder.path}"


def _open_runtime(plan: Plan, owns_process: bool, display: Display) -> tuple[Plan, Runtime]:
    display.phase("Compiling, or loading what was compiled before")
    if plan.settings.serial:
        precompile(one_of_each(plan))
        return plan, SerialRuntime()
    from distributed.runtimes.on_ray.connecting import open_ray

    if plan.address is None:
        precompile_once_here(one_of_each(plan))  # so that every worker finds the kernels in the cache
    display.phase("Joining the cluster" if plan.address else "Starting Ray")
    runtime, settings = open_ray(plan, owns_process, display.say)
    return replace(plan, settings=settings), runtime


def _explained(error: Exception, plan: Plan) -> Exception:
    if not isinstance(error, OSError):
        return error
    if error.errno in (errno.ENOSPC, errno.EDQUOT):
        return FlappyError(f"the disk that holds {plan.folder.path} is full. Earlier checkpoints are whole.")
    return FlappyError(f"{error.strerror or error}: {error.filename or plan.folder.path}")
