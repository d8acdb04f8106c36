"""The user's own environments, wrappers, encoders and losses.

Settings hold each as text, so that a run can store it: `MODULE:NAME` for what can be imported, and a label for a
function from a script or a notebook, which has to be passed again.
"""

import pkgutil
import sys
import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from flappy_core.errors import FlappyError, InputError, UnnamedCodeError
from flappy_core.packages import PACKAGES, is_installed
from flappy_core.section import clean_reference, split_list
from flappy_core.trust import is_trusted, remember

CODE_SETTINGS = ("env", "wrappers", "encoder", "loss")
_ENV_LABEL, _LABEL = "factory/", "python/"


def is_label(reference: str) -> bool:
    return reference.startswith((_ENV_LABEL, _LABEL))


def references(values: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    """Each setting that names code, once for each thing that it names."""
    for setting in CODE_SETTINGS:
        value = _listed(values.get(setting)) if setting == "wrappers" else values.get(setting)
        for item in value if isinstance(value, list | tuple) else [value] * (value is not None):
            yield setting, str(item)


def _listed(wrappers: Any) -> Any:
    if isinstance(wrappers, str):
        return split_list(wrappers)
    return [wrappers] if callable(wrappers) else wrappers


class UserCode:
    """The code that the user has named or passed in one command."""

    def __init__(self) -> None:
        self._passed: dict[str, Callable[..., Any]] = {}
        self._named: set[str] = set()

    def adopt(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """The same settings, with text in place of each function or class."""
        values = dict(given)
        for setting in CODE_SETTINGS:
            value = given.get(setting)
            value = _listed(value) if setting == "wrappers" else value
            if isinstance(value, list | tuple):
                values[setting] = [self._reference(setting, item) for item in value]
            elif value is not None:
                values[setting] = self._reference(setting, value)
        return values

    def _reference(self, setting: str, value: Any) -> Any:
        if callable(value):
            reference = (setting != "env" and _importable_name(value)) or self._label(setting, value)
            self._passed[reference] = value
        elif isinstance(value, str):
            reference = value if setting == "env" else clean_reference(value)
        else:
            return value  # for the settings to refuse
        self._named.add(reference)
        return reference

    def _label(self, setting: str, function: Callable[..., Any]) -> str:
        inner = getattr(function, "func", function)
        name = getattr(inner, "__name__", "env" if setting == "env" else type(inner).__name__).strip("<>")
        label = first = (_ENV_LABEL if setting == "env" else _LABEL) + name
        for number in range(2, len(self._passed) + 2):
            if self._passed.get(label, function) is not function:
                label = f"{first}-{number}"
        return label

    def permit(self, values: Mapping[str, Any]) -> None:
        """Call before any of this code is loaded. Refuses what only a stored file asks for."""
        unnamed = []
        for setting, reference in references(values):
            if reference in self._named:
                remember(reference, called=setting != "env")
            elif not is_trusted(reference, called=setting != "env"):
                unnamed.append((setting, reference.rpartition(":")[0]))
        if unnamed:
            raise UnnamedCodeError([module for _, module in unnamed], {name: values[name] for name, _ in unnamed})

    def load(self, setting: str, reference: str) -> Callable[..., Any]:
        if reference in self._passed:
            return self._passed[reference]
        if is_label(reference):
            raise InputError(
                f"{reference} was made by a Python function. Pass that function as {setting}= through the Python API."
            )
        module, _, name = reference.partition(":")
        with blamed_on(f"cannot load {setting} ({reference})"):
            found = import_users_module(module)
            for attribute in name.split("."):
                found = getattr(found, attribute)
        if not callable(found):
            raise InputError(f"{setting} ({reference}) must be a class or a function, and is a {type(found).__name__}")
        return found

    def modules(self, values: Mapping[str, Any]) -> set[str]:
        """Those that define the code in these settings."""
        texts = [reference for _, reference in references(values)]
        functions = [getattr(passed, "func", passed) for text in texts if (passed := self._passed.get(text))]
        named = {text.partition(":")[0] for text in texts if ":" in text}
        return named | {getattr(function, "__module__", None) or "__main__" for function in functions}


def import_users_module(module: str) -> Any:
    if not find_spec(module.partition(".")[0]):
        sys.path.append("")  # `python -m` looks in the current folder, and `flappy` should too
    return import_module(module)


def _importable_name(function: Any) -> str | None:
    """From the outermost package that exports it."""
    parts, name = str(getattr(function, "__module__", "")).split("."), getattr(function, "__qualname__", "")
    for depth in range(1, len(parts) + 1):
        module = ".".join(parts[:depth])
        if module != "__main__" and getattr(sys.modules.get(module), "__spec__", None):
            try:
                if pkgutil.resolve_name(reference := f"{module}:{name}") is function:
                    return reference
            except (AttributeError, ValueError):
                continue
    return None


@contextmanager
def blamed_on(what: str) -> Iterator[None]:
    """Report an exception from the user's code as bad input, in one line that has its place in that code."""
    try:
        yield
    except FlappyError:
        raise
    except Exception as error:
        raise InputError(f"{what}: {described(error)}") from error


def described(error: BaseException) -> str:
    return f"{type(error).__name__}: {next(iter(str(error).strip().splitlines()), ''):.300}{note_place(error)}"


def note_place(error: BaseException) -> str:
    """Its last line in the user's code. The error keeps that, since a traceback does not survive pickling."""
    if frames := [frame for frame in traceback.extract_tb(error.__traceback__) if _is_users(frame.filename)]:
        vars(error)["users_place"] = f" ({Path(frames[-1].filename).name}, line {frames[-1].lineno})"
    return vars(error).get("users_place", "")


def _is_users(file: str) -> bool:
    ours = [folder for package in PACKAGES for folder in getattr(sys.modules.get(package), "__path__", ())]
    generated = file.startswith("<") and not file.startswith(("<string>", "<stdin>", "<ipython"))
    return not (generated or is_installed(Path(file)) or any(Path(file).is_relative_to(folder) for folder in ours))
