"""Ctrl-C, SIGTERM and SIGHUP for a command that owns its process.

The signals are blocked and taken by one thread, so Ray's own handlers never see them. Ray's processes inherit the
block: a signal to the whole process group leaves them running for the last checkpoint. An environment's code
runs without the block, so that its own processes are ordinary ones, and a signal that lands there is passed on.
"""

import os
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, NoReturn

from flappy_core.errors import FlappyError, escape_what_cannot_be_shown, report

SIGNALS = {signal.SIGINT, signal.SIGTERM, signal.SIGHUP}
_STUCK_SECONDS, _GRACE_SECONDS = 3.0, 9.0


class Stop:
    """A request to end the run early."""

    def __init__(self) -> None:
        self.signal: int | None = None
        self._hurried_at: float | None = None
        self.can_save = False
        """Until there is something to save, a signal exits on the spot."""
        self.last_words: list[Callable[[], None]] = []
        """What to do before such an exit."""
        self.rescue: Callable[[float], bool] = lambda _: False
        """Saves the run from another thread if the main one is stuck within these seconds, and says whether it was."""
        self.finished = threading.Event()

    def request(self, number: int) -> None:
        self.hurry()
        self.signal = self.signal or number

    def enforce(self, give_up: Callable[[], object]) -> None:
        """After a request, call `give_up` once the run has had to be rescued, and if it has not finished in time."""

        def rescue() -> None:
            if not self.finished.wait(_STUCK_SECONDS) and self.rescue(_STUCK_SECONDS):
                give_up()

        def wait() -> None:
            if not self.finished.wait(_GRACE_SECONDS):
                give_up()

        for target in (rescue, wait):
            threading.Thread(target=target, name="stopping", daemon=True).start()

    def hurry(self) -> None:
        """Start the clock by which the run has to have saved. A failure does this too."""
        self._hurried_at = self._hurried_at or time.monotonic()

    @property
    def hurried(self) -> bool:
        return self._hurried_at is not None

    def seconds_since(self) -> float:
        return time.monotonic() - self._hurried_at if self._hurried_at else 0.0


def run_as_process(command: Callable[[Stop], int], typed: Sequence[str] = ()) -> NoReturn:
    """Run a command that may start Ray, and exit with its status, leaving no process behind."""
    escape_what_cannot_be_shown()
    try:
        status = command(_watch_signals())
    except FlappyError as error:
        status = report(error, typed)
    except SystemExit as finished:  # --help
        status = int(finished.code or 0)
    except Exception:
        traceback.print_exc()
        status = 1
    _exit_now(status)


def _watch_signals() -> Stop:
    """Call before any thread is started."""
    stop = Stop()
    blocked = signal.pthread_sigmask(signal.SIG_BLOCK, SIGNALS)
    if "distributed.client" in sys.modules and not blocked >= SIGNALS:
        # Beside Dask, importing `distributed` has already started threads. A new interpreter inherits the block.
        os.execv(sys.executable, [sys.executable, *sys.orig_argv[1:]])
    wanted = SIGNALS - ({signal.SIGHUP} if signal.getsignal(signal.SIGHUP) is signal.SIG_IGN else set())  # nohup

    def leave() -> NoReturn:
        for words in stop.last_words:
            with suppress(Exception):
                words()
        _exit_now(128 + (stop.signal or 0))

    def watch() -> None:
        stop.request(signal.sigwait(wanted))
        if not stop.can_save:
            leave()
        stop.enforce(leave)
        signal.sigwait({signal.SIGINT})
        leave()

    (watcher := threading.Thread(target=watch, name="signals", daemon=True)).start()
    _pass_on(wanted, watcher)
    return stop


def _pass_on(signals: set[signal.Signals], watcher: threading.Thread) -> None:
    """Python writes a signal's number to the wake-up pipe at once, even if the thread that got it is stuck."""
    reading, writing = os.pipe()
    os.set_blocking(writing, False)

    def handle(handler: Any, pipe: int) -> None:
        signal.set_wakeup_fd(pipe)
        for number in signals:
            signal.signal(number, handler)

    def relay() -> None:
        while number := os.read(reading, 1)[0]:
            if number in signals and watcher.ident:
                signal.pthread_kill(watcher.ident, number)

    handle(lambda *_: None, writing)
    os.register_at_fork(after_in_child=lambda: handle(signal.SIG_DFL, -1))
    threading.Thread(target=relay, name="relay", daemon=True).start()


def _exit_now(status: int) -> NoReturn:
    """End every process that this one started, then this one."""
    import psutil

    for stream in (sys.stdout, sys.stderr):
        with suppress(OSError, ValueError, RuntimeError):
            stream.flush()
    # Stopping them first keeps any from starting another, or from orphaning one, before the list is complete.
    found: set[psutil.Process] = set()
    while new := set(psutil.Process().children(recursive=True)) - found:
        found |= new
        for process in new:
            with suppress(psutil.Error):
                process.suspend()
    for process in found:
        with suppress(psutil.Error):
            process.kill()
    deadline = time.monotonic() + 0.7
    for process in found:
        with suppress(psutil.Error):
            while process.status() != psutil.STATUS_ZOMBIE and time.monotonic() < deadline:
                time.sleep(0.005)
    os._exit(status)
