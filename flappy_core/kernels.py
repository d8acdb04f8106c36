"""Compiles functions with numba, under a cache that follows all the source that they can inline.

numba itself watches only a function's own file. A role's kernels also take rules and constants from the rest of their
package and from `flappy_core`, so each state of those two gets a cache folder of its own.
"""

import hashlib
import os
import shutil
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, overload

import numba
from llvmlite import binding

import flappy_core
from flappy_core.packages import package_folder, source_files

_folders: dict[str, Path | None] = {}


@overload
def kernel[F: Callable[..., Any]](function: F, /, **options: Any) -> F: ...
@overload
def kernel[F: Callable[..., Any]](**options: Any) -> Callable[[F], F]: ...
def kernel(function: Any = None, /, *, signature: Any = None, **options: Any) -> Any:
    """In place of `numba.njit(cache=True)`."""
    if function is None:
        return lambda function: kernel(function, signature=signature, **options)
    if (module := function.__module__) not in _folders:
        _folders[module] = cache_folder(module.partition(".")[0])
    if _folders[module] is None:
        return numba.njit(signature, **options)(function)
    config: Any = numba.config
    users, config.CACHE_DIR = config.CACHE_DIR, str(_folders[module])
    try:
        compiled = numba.njit(cache=True, **options)(function)
    finally:
        config.CACHE_DIR = users
    if signature is not None:
        compiled.compile(signature)
        compiled.disable_compile()
    return compiled


def cache_folder(package: str) -> Path | None:
    """None if nothing can be written, or if this process may have loaded other source than is now on disk."""
    root = package_folder(package)
    compiler = hashlib.sha256(f"{sys.version} {numba.__version__} {binding.get_host_cpu_name()} {root}".encode())
    prefix, digest = f"kernels-{compiler.hexdigest()[:8]}-", hashlib.sha256()
    for path in sorted({*source_files(package), *source_files("flappy_core")}):
        source, changed = path.read_bytes(), path.stat().st_mtime
        if flappy_core.LOADED_AT <= changed <= time.time():
            return None
        digest.update(f"{changed} {len(source)}".encode() + source)
    name, beside = prefix + digest.hexdigest()[:16], root / "__pycache__"
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    for parent in filter(os.path.isabs, (os.environ.get("NUMBA_CACHE_DIR", ""), str(beside), f"{home}/flappy-apex")):
        with suppress(OSError):
            if not (folder := Path(parent, name)).is_dir():
                for outdated in Path(parent).glob(f"{prefix}*"):
                    if outdated != folder:
                        shutil.rmtree(outdated, ignore_errors=True)
                folder.mkdir(parents=True, exist_ok=True)
            if os.access(folder, os.W_OK):
                return folder
    return None
