"""Which modules an environment's id may import.

`MODULE:ID` in a stored file could name code that came with that file. So it is imported only if it is loaded already,
is an installed package, or is the same file, unchanged, that this user has named before.
"""

import hashlib
import os
import site
import sys
from contextlib import suppress
from importlib.machinery import PathFinder
from importlib.util import find_spec
from pathlib import Path

from flappy_core.errors import UnnamedCodeError


def permit(env: object, named: bool) -> None:
    """Call before `env` is made. It was either `named` by the user, or comes from a stored policy, run or sweep."""
    module = str(env).rpartition(":")[0]
    if not module or _is_installed(module):
        return
    with suppress(OSError):
        if files := _files(module):
            mark = _mark(files)
            if named:
                mark.parent.mkdir(parents=True, exist_ok=True)
                mark.touch()
            elif mark.exists():
                return
    if not (named or module in sys.modules):
        raise UnnamedCodeError(module, str(env))


def _is_installed(module: str) -> bool:
    """Only a package's top counts, since a module inside it may be a program."""
    roots = [*site.getsitepackages(), site.getusersitepackages()]
    files = [] if "." in module else _files(module)
    return any(file.is_relative_to(os.path.realpath(root)) for file in files for root in roots)


def _files(module: str) -> list[Path]:
    """Those that importing the module would run first, found without running any. Empty if it cannot be found."""
    top, *inner = parts = module.split(".")
    if not all(part.isidentifier() for part in parts):
        return []
    try:
        specs = [find_spec(top) or PathFinder.find_spec(top, [os.getcwd()])]
    except ValueError:  # it was loaded from no file
        return []
    for part in inner:
        specs.append(specs[-1] and PathFinder.find_spec(part, list(specs[-1].submodule_search_locations or ())))
    files = [Path(spec.origin).resolve() for spec in specs if spec and spec.has_location and spec.origin]
    return files if all(specs) else []


def _mark(files: list[Path]) -> Path:
    digest = hashlib.sha256(repr([(str(file), file.read_bytes()) for file in files]).encode()).hexdigest()
    return Path(os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state"), "flappy-apex/named", digest)
