"""Starts a private Ray on this machine, joins a cluster, or uses the session that the caller has open."""

import logging
import os
import secrets
import site
import tempfile
import warnings
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from distributed.plan import Plan, in_ray_session
from distributed.runtime import Runtime
from distributed.settings import Settings
from distributed.warming import compile_kernels
from flappy_core.silence import silence

_QUIET = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0"}
_LOCAL = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # puts every service on loopback
    "RAY_worker_niceness": "0",
    "OMP_NUM_THREADS": "1",
}


def open_ray(plan: Plan, owns_process: bool) -> tuple[Runtime, Settings]:
    """The runtime, and the settings with the number of actors filled in."""
    with ExitStack() as cleanup, ThreadPoolExecutor(1) as helper:
        # Compiled once here, while Ray starts, the kernels come from the cache in every worker.
        compiled = helper.submit(compile_kernels, plan.settings, plan.task)
        local = plan.address is None and not in_ray_session()
        dashboard = None
        if not in_ray_session():
            cleanup.enter_context(_environment(**_QUIET, **(_LOCAL if local else {})))
            dashboard = _start_local(cleanup, owns_process) if local else _join(cleanup, plan.address or "auto")

        from distributed.on_ray.placement import place
        from distributed.on_ray.ray_runtime import RayRuntime

        placement = place(plan.settings, plan.task, local)
        compiled.result()
        namespace = f"flappy-{secrets.token_hex(4)}"  # so that two runs can share a cluster
        return RayRuntime(placement, namespace, dashboard, cleanup.pop_all()), placement.settings


@contextmanager
def _environment(**values: str) -> Iterator[None]:
    before = {name: os.environ[name] for name in values if name in os.environ}
    os.environ.update(values)
    try:
        yield
    finally:
        for name in values:
            os.environ.pop(name, None)
        os.environ.update(before)


def _init(**options: Any) -> str | None:
    import ray

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        context = ray.init(log_to_driver=False, logging_level=logging.CRITICAL, **options)
    return f"http://{context.dashboard_url}" if context.dashboard_url else None


def _start_local(cleanup: ExitStack, owns_process: bool) -> str | None:
    import ray
    from ray._private import ray_constants

    # Ray reads the loopback switch when it is imported, which the caller may already have done.
    cleanup.callback(setattr, ray_constants, "ENABLE_RAY_CLUSTER", ray_constants.ENABLE_RAY_CLUSTER)
    ray_constants.ENABLE_RAY_CLUSTER = False
    home = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="flappy-", ignore_cleanup_errors=True)))
    if not owns_process:
        cleanup.callback(ray.shutdown)
    with _stand_in_home(home):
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
    with _environment(HOME=str(home), FLAPPY_HOME=str(Path.home()), PYTHONUSERBASE=site.getuserbase(), **found):
        yield


def _join(cleanup: ExitStack, address: str) -> str | None:
    import ray

    cleanup.callback(ray.shutdown)
    return _init(address=address)
