"""Runs a plan on Ray or in this process. The command line and the Python API both come through here."""

import errno
import time
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from distributed.coordinator import Coordinator
from distributed.display import Display, closing_lines
from distributed.plan import Plan, make_plan
from distributed.presets import Values
from distributed.runtime import Runtime, SerialRuntime
from distributed.settings_file import settings_text
from distributed.stopping import Stop
from distributed.summary import Summary
from distributed.warming import compile_kernels
from flappy_core.errors import FlappyError
from flappy_core.files import write_atomically


def train(
    given: Values,
    resume: Path | str | None,
    display: Display,
    stop: Stop,
    began: float | None = None,
    owns_process: bool = False,
) -> tuple[Path, dict[str, Any]]:
    """The run's folder and its last summary. With `owns_process`, the caller ends Ray's processes as it exits."""
    began = began or time.monotonic()
    plan = make_plan(given, resume, display.say)
    summary = Summary(plan, began)

    def conclude() -> None:
        display.close()
        plan.folder.free_reserve()
        with suppress(OSError):
            summary.write()
        for line in closing_lines(summary.snapshot(), str(plan.folder.path)):
            display.say(line)

    def cut_short() -> None:
        if summary["outcome"] == "running":
            summary.update({"outcome": "interrupted"})
            conclude()

    with ExitStack() as cleanup:
        cleanup.callback(plan.folder.unlock)
        try:
            _write_config(plan)
            summary.write()
            stop.last_words.append(cut_short)
            display.say(_opening_line(plan))
            plan, runtime = _open_runtime(plan, owns_process, display)
            cleanup.callback(runtime.close)
            _write_config(plan)  # a cluster decides the number of actors
            if runtime.dashboard:
                summary.update({"dashboard": runtime.dashboard})
                display.say(f"Dashboard: {runtime.dashboard} (`ray get-auth-token` prints its token)")
            Coordinator(plan, runtime, summary, display, stop).run()
            summary.write()
            if plan.mirror:
                plan.mirror.upload(plan.folder)
        except Exception as error:
            stop.can_save = True
            failure = _explained(error, plan)
            summary.update({"outcome": "failed", "reason": str(failure)})
            conclude()
            if plan.mirror and summary["checkpoints"]:
                with suppress(FlappyError):
                    plan.mirror.upload(plan.folder)
            if failure is error:
                raise
            raise failure from error
        conclude()
    return plan.folder.path, summary.snapshot()


def _write_config(plan: Plan) -> None:
    write_atomically(plan.folder.config, settings_text(plan.settings).encode())


def _opening_line(plan: Plan) -> str:
    settings = plan.settings
    game = f"flappy at {settings.level}" if settings.kind == "flappy" else settings.env
    where = "in one process" if settings.serial else "on Ray"
    if plan.checkpoint:
        updates = plan.checkpoint.state["pipeline"]["counts"]["updates"]
        return f"Resuming {plan.folder.path} from update {updates:,}: {game}, {where}"
    return f"Training {game} {where}, with seed {settings.seed}, into {plan.folder.path}"


def _open_runtime(plan: Plan, owns_process: bool, display: Display) -> tuple[Plan, Runtime]:
    if plan.settings.serial:
        compile_kernels(plan.settings, plan.task)
        return plan, SerialRuntime()
    from distributed.on_ray.connecting import open_ray

    runtime, settings = open_ray(plan, owns_process, display.say)
    return replace(plan, settings=settings), runtime


def _explained(error: Exception, plan: Plan) -> Exception:
    if not isinstance(error, OSError):
        return error
    if error.errno in (errno.ENOSPC, errno.EDQUOT):
        return FlappyError(f"the disk that holds {plan.folder.path} is full. Earlier checkpoints are whole.")
    return FlappyError(f"{error.strerror or error}: {error.filename or plan.folder.path}")
