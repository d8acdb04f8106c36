"""Which code a stored file may run.

A policy, a run or a sweep could name code that came with it. So it runs unasked only if this user has named the same
file, unchanged, before. Merely importing a module, as `MODULE:ID` does, is also allowed for one that is installed or
already loaded. Calling a name is not: an installed package has many functions that a stranger should not pick from.
"""

import hashlib
import os
import sys
from contextlib import suppress
from importlib.machinery import PathFinder
from pathlib import Path

from flappy_core.packages import find_users_spec, is_installed_package


def remember(reference: str, called: bool) -> None:
    """The user has named it."""
    with suppress(OSError):
        if mark := _mark(reference, called):
            mark.parent.mkdir(parents=True, exist_ok=True)
            mark.touch()


def is_trusted(reference: str, called: bool) -> bool:
    module, _, name = reference.rpartition(":")
    if not module or (_is_gymnasiums_wrapper(module, name) if called else _is_harmless_import(module)):
        return True
    with suppress(OSError):
        return (mark := _mark(reference, called)) is not None and mark.exists()
    return False


def _is_gymnasiums_wrapper(module: str, name: str) -> bool:
    return module == "gymnasium.wrappers" and name.isidentifier() and name[0].isupper()


def _is_harmless_import(module: str) -> bool:
    """Only an installed package's top counts, since a module inside it may be a program."""
    return module in sys.modules or ("." not in module and any(map(is_installed_package, _files(module))))


def _files(module: str) -> list[Path]:
    """Those that importing the module would run first, found without running any. Empty if it cannot be found."""
    top, *inner = parts = module.split(".")
    if not all(part.isidentifier() for part in parts):
        return []
    try:
        specs = [find_users_spec(top)]
    except ValueError:  # it was loaded from no file
        return []
    for part in inner:
        specs.append(specs[-1] and PathFinder.find_spec(part, list(specs[-1].submodule_search_locations or ())))
    files = [Path(spec.origin).resolve() for spec in specs if spec and spec.has_location and spec.origin]
    return files if all(specs) else []


def _mark(reference: str, called: bool) -> Path | None:
    module, _, name = reference.rpartition(":")
    if not (files := _files(module)):
        return None
    named = [(str(file), file.read_bytes()) for file in files] + [name] * called
    state = os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state")
    return Path(state, "flappy-apex/named", hashlib.sha256(repr(named).encode()).hexdigest())
