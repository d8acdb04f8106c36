"""Optional parts of the install."""

from importlib.util import find_spec

from flappy_core.errors import InputError


def require(extra: str, purpose: str, *modules: str) -> None:
    if missing := [module for module in modules if find_spec(module) is None]:
        raise InputError(f"{purpose} needs {' and '.join(missing)}. In the checkout, run: pip install '.[{extra}]'")
