"""Starts a private Ray on this machine, joins a cluster, or uses the session that the caller has open."""

import logging
import os
import site
import socket
import sys
import tempfile
import warnings
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, chdir, contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

from distributed.options.settings import Settings
from distributed.plan import Plan, in_ray_session
from distributed.runtimes.on_ray.shipping import paths_to_ship
from distributed.runtimes.runtime import Runtime
from flappy_core.errors import InputError
from flappy_core.silence import environment, silence

_QUIET = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0"}
_LOCAL = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # puts every service on loopback
    "RAY_worker_niceness": "0",
    "OMP_NUM_THREADS": "1",
    # Or glibc gives each message's megabytes back to the system, and the next one pays for their page faults.
    "MALLOC_MMAP_THRESHOLD_": str(16 << 20),
    "MALLOC_TRIM_THRESHOLD_": str(32 << 20),
}


class Session(NamedTuple):
    local: bool
    """Whether this process started Ray, on this machine alone."""
    dashboard: str | None


def open_ray(plan: Plan, owns_process: bool, notify: Callable[[str], None]) -> tuple[Runtime, Settings]:
    """The runtime, and the settings with the number of actors filled in."""
    with ExitStack() as cleanup:
        session = connect(cleanup, plan.address, plan.modules, owns_process)

        from distributed.runtimes.on_ray.placement import place
        from distributed.runtimes.on_ray.ray_runtime import RayRuntime

        placement = place(plan.settings, plan.task, session.local, notify)
        return RayRuntime(placement, plan.folder.path.name, session.dashboard, cleanup.pop_all()), placement.settings


def connect(cleanup: ExitStack, address: str | None, modules: Collection[str], owns_process: bool) -> Session:
    """Leaves in `cleanup` whatever undoes it. `modules` are those that define the user's code."""
    if in_ray_session():
        import ray

        started_here = ray._private.worker._global_node is not None and ray._private.worker._global_node.is_head()
        return Session(started_here, None)
    cleanup.enter_context(environment(**_QUIET, **({} if address else _LOCAL)))
    scratch = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="flappy-", ignore_cleanup_errors=True)))
    if address:
        return Session(False, _join(cleanup, address, modules, scratch))
    return Session(True, _start_local(cleanup, owns_process, scratch))


def _init(**options: Any) -> str | None:
    import ray

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        context = ray.init(log_to_driver=False, logging_level=logging.CRITICAL, **options)
    return f"http://{context.dashboard_url}" if context.dashboard_url else None


@contextmanager
def _out_of_the_current_folder(empty: Path) -> Iterator[None]:
    """Ray's processes import from the folder that it starts in. Unless this one does too, its code is not ours."""
    here = os.getcwd()
    if here in map(os.path.realpath, sys.path):
        yield
        return
    search = [os.path.abspath(path) for path in os.environ.get("PYTHONPATH", "").split(os.pathsep) if path]
    with environment(FLAPPY_FOLDER=here, PYTHONPATH=os.pathsep.join(search)), chdir(empty):
        yield


def _start_local(cleanup: ExitStack, owns_process: bool, home: Path) -> str | None:
    import ray
    from ray._private import ray_constants

    # Ray reads the loopback switch when it is imported, which the caller may already have done.
    cleanup.callback(setattr, ray_constants, "ENABLE_RAY_CLUSTER", ray_constants.ENABLE_RAY_CLUSTER)
    ray_constants.ENABLE_RAY_CLUSTER = False
    if not owns_process:
        cleanup.callback(ray.shutdown)
    with _stand_in_home(home), _out_of_the_current_folder(home):
        return _init(address="local")


@contextmanager
def _stand_in_home(home: Path) -> Iterator[None]:
    """Ray queries cloud metadata addresses unless its home has a cluster file, and that file is not ours to leave."""
    (home / "ray_bootstrap_config.yaml").write_text("{}\n")
    from ray._private.authentication.authentication_token_setup import ensure_token_if_auth_enabled

    with silence(), suppress(RuntimeError):  # where the real home cannot be written, the token lasts as long as the run
        ensure_token_if_auth_enabled()
    token = Path(os.environ.get("RAY_AUTH_TOKEN_PATH") or Path.home() / ".ray" / "auth_token")
    found = {"RAY_AUTH_TOKEN_PATH": str(token)} if token.is_file() else {}
    with environment(HOME=str(home), FLAPPY_HOME=str(Path.home()), PYTHONUSERBASE=site.getuserbase(), **found):
        yield


def _join(cleanup: ExitStack, address: str, modules: Collection[str], scratch: Path) -> str | None:
    if "://" in address:
        raise InputError(
            f"address ({address}) must be auto or HOST:PORT. From outside a cluster, use `ray job submit`."
        )
    if address != "auto":
        host, _, port = address.rpartition(":")
        try:  # Ray itself would keep trying for minutes
            socket.create_connection((host.strip("[]"), int(port)), timeout=3).close()
        except (OSError, ValueError, OverflowError) as error:
            raise InputError(f"no Ray cluster answers at {address}, which must be auto or HOST:PORT: {error}") from None
    import ray

    cleanup.callback(ray.shutdown)
    paths = paths_to_ship(modules)
    try:
        with silence(), _out_of_the_current_folder(scratch):
            return _init(address=address, runtime_env={"py_modules": paths})
    except (ConnectionError, RuntimeError, ValueError, ray.exceptions.RayError) as error:
        raise InputError(f"cannot join the Ray cluster at {address}: {' '.join(str(error).split())}") from None
