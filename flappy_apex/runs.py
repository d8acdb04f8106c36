"""Trains from Python."""

import os
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from distributed import training
from distributed.control.stopping import Stop
from distributed.monitoring.callback import RowCallback
from distributed.monitoring.display import Display, for_stdout
from distributed.options.resolve import flatten
from distributed.options.settings import Settings
from distributed.options.settings_file import with_config
from flappy_core.errors import InputError
from flappy_core.policy.policy import Policy, load_policy
from flappy_core.storage.run_folder import RunFolder


@dataclass(frozen=True)
class Run(os.PathLike[str]):
    """A finished run. It can stand wherever the path of a run folder can."""

    path: Path
    outcome: str
    best_score: float | None
    summary: dict[str, Any] = field(repr=False)

    def __fspath__(self) -> str:
        return str(self.path)

    @property
    def policy(self) -> Policy:
        return load_policy(self.path)

    def metrics(self) -> list[dict[str, Any]]:
        return list(RunFolder(self.path).read_metrics())


def train(
    settings: Settings | None = None,
    /,
    *,
    config: Path | str | None = None,
    resume: Run | Path | str | None = None,
    callback: RowCallback | None = None,
    quiet: bool = False,
    **values: Any,
) -> Run:
    """Train until the goal or a budget is met.

    Keywords are settings, with a section as a dictionary: `train(actors=4, replay={"capacity": 200_000})`. They
    override `settings`, which overrides the file `config`. `env`, `wrappers`, `encoder` and `loss` also take functions
    and classes. `callback` gets each row of metrics, and a true result ends the run.

    Inside an open Ray session it uses that session and leaves it running. Raises `InputError` for bad settings and
    `FlappyError` for a failed run; Ctrl-C saves first.
    """
    if not (callback is None or callable(callback)):
        raise InputError(f"callback ({callback!r:.60}) must be a function that takes a row of metrics")
    if isinstance(values.get("init_from"), Policy):
        raise InputError("init_from must be a run or a file, which the new run records. Use `policy.save(path)` first.")
    given = {} if settings is None else flatten(settings.model_dump(exclude_unset=True))
    given |= flatten({name: os.fspath(v) if isinstance(v, os.PathLike) else v for name, v in values.items()})
    given, stop = with_config(config, given), Stop()
    with _saving_on_ctrl_c(stop):
        display = Display() if quiet else for_stdout()
        path, summary = training.train(
            given, None if resume is None else os.fspath(resume), display, stop, callback=callback
        )
    if stop.signal is not None:
        raise KeyboardInterrupt
    return Run(path.absolute(), summary["outcome"], summary["best_score"], summary)


@contextmanager
def _saving_on_ctrl_c(stop: Stop) -> Iterator[None]:
    if threading.current_thread() is not threading.main_thread():
        yield
        return

    def interrupted(number: int, _: Any) -> None:
        if stop.signal is not None or not stop.last_words:  # a second one, or nothing has been started
            raise KeyboardInterrupt
        stop.request(number)
        stop.enforce(partial(signal.pthread_kill, threading.get_ident(), signal.SIGINT))

    # Ray replaces the handler of SIGTERM, so that one is put back too.
    before = {
        signal.SIGTERM: signal.getsignal(signal.SIGTERM),
        signal.SIGINT: signal.signal(signal.SIGINT, interrupted),
    }
    try:
        yield
    finally:
        stop.finished.set()
        for number, handler in before.items():
            signal.signal(number, handler if handler is not None else signal.SIG_DFL)
