"""The user's own environments, wrappers, encoders and losses.

Settings hold each as text, so that a run can store it: `MODULE:NAME` for what can be imported, and a label for a
function from a script or a notebook, which has to be passed again.
"""

import os
import pkgutil
import re
import sys
import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from importlib import import_module
from pathlib import Path
from typing import Any

from flappy_core.arguments import must_be_passed, restored, stored_form
from flappy_core.errors import EnvError, FlappyError, InputError, UnnamedCodeError
from flappy_core.packages import PACKAGES, find_users_spec, is_installed, needs_current_folder
from flappy_core.section import clean_reference, split_list
from flappy_core.silence import redirected
from flappy_core.trust import is_trusted, remember

CODE_SETTINGS = ("env", "wrappers", "encoder", "loss")
_ENV_LABEL, _LABEL = "factory/", "python/"
_GYMNASIUMS = re.compile(r"/gymnasium/(core|wrappers/\w+|envs/registration)\.py")
_OLD_API = {
    "(expected 5, got 4)": "step must give (observation, reward, terminated, truncated, info), and gave four values",
    "got an unexpected keyword argument 'seed'": "reset must take seed= and options=, and takes no seed",
}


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
        self._arguments: dict[str, Any] = {}

    def adopt(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """The same settings, with text in place of each function or class."""
        values = dict(given)
        if isinstance(arguments := given.get("env_kwargs"), Mapping):
            values["env_kwargs"] = forms = {name: stored_form(value) for name, value in arguments.items()}
            self._arguments |= {name: value for name, value in arguments.items() if forms[name] is not value}
        for setting in CODE_SETTINGS:
            value = given.get(setting)
            value = _listed(value) if setting == "wrappers" else value
            if isinstance(value, list | tuple):
                values[setting] = [self._reference(setting, item) for item in value]
            elif value is not None:
                values[setting] = self._reference(setting, value)
        return values

    def _reference(self, setting: str, value: Any) -> Any:
        if setting == "env" and hasattr(value, "step") and not isinstance(value, type):
            raise InputError(
                f"env is an environment that is already built ({type(value).__name__}), and training needs several. "
                "Give its id, its class, or a function that makes a new one."
            )
        if callable(value):
            reference = _importable_name(value) or self._label(setting, value)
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

    def stand_in(self, given: str, stored: str) -> str:
        """The `env` that a resumed run keeps: a function that is passed again may have had a label or another home."""
        if (
            isinstance(given, str)
            and given in self._passed
            and re.split("[:/.]", given)[-1] == re.split("[:/.]", stored)[-1]
        ):
            self._passed[stored] = self._passed[given]
            self._named.add(stored)
            return stored
        return given

    def argument(self, name: str, form: Any) -> Any:
        """What the environment gets for one of the stored `env_kwargs`."""
        if not must_be_passed(form):
            return restored(form)
        if name not in self._arguments:
            raise InputError(
                f"env_kwargs has {name}, a {form['$passed']} that could not be stored. "
                f"Pass env_kwargs={{{name!r}: ...}} again through the Python API."
            )
        return self._arguments[name]

    def was_passed(self, reference: str) -> bool:
        return reference in self._passed

    def permit_call(self, env: str) -> None:
        """For `MODULE:NAME` once it is known not to be an id. Importing needs less trust than calling."""
        if env in self._named:
            remember(env, called=True)
        elif not is_trusted(env, called=True):
            raise UnnamedCodeError([env.partition(":")[0]], {"env": env})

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
        with blamed_on(f"cannot load {setting} ({reference}){hidden_note(module)}"):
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
    if "" not in sys.path and needs_current_folder(module.partition(".")[0]):
        sys.path.append("")  # `python -m` looks in the current folder, and `flappy` should too
    with redirected(1, 2):
        return import_module(module)


def hidden_note(module: str) -> str:
    """For an error, where the current folder has this module and Python takes another of its name."""
    path = Path(*module.split("."))
    with suppress(ValueError, OSError):
        here = next((file for file in (path.with_suffix(".py"), path / "__init__.py") if file.is_file()), None)
        found = here and find_users_spec(top := module.partition(".")[0])
        if found and found.origin and Path(os.path.relpath(found.origin)).parts[0] not in (top, f"{top}.py"):
            return f", since {found.origin} hides {here}, which needs another name"
    return ""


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


def env_error(error: BaseException) -> FlappyError:
    """For what an environment raised, with its own frames as text, which survives pickling."""
    if isinstance(error, FlappyError):
        return error
    frames = traceback.extract_tb(error.__traceback__)
    theirs = [frame for frame in frames if not (_is_ours(frame.filename) or _GYMNASIUMS.search(frame.filename))]
    hint = next((hint for sign, hint in _OLD_API.items() if sign in str(error)), None)
    if hint and not theirs:
        return InputError(
            f"{hint}, as under the old Gym. See https://gymnasium.farama.org/introduction/migration_guide"
        )
    return EnvError(described(error), "".join(traceback.format_list(theirs[-20:])))


def described(error: BaseException) -> str:
    if isinstance(error, EnvError):
        return str(error)
    return f"{type(error).__name__}: {next(iter(str(error).strip().splitlines()), ''):.300}{note_place(error)}"


def note_place(error: BaseException) -> str:
    """Its last line in the user's code. The error keeps that, since a traceback does not survive pickling."""
    if frames := [frame for frame in traceback.extract_tb(error.__traceback__) if _is_users(frame.filename)]:
        vars(error)["users_place"] = f" ({Path(frames[-1].filename).name}, line {frames[-1].lineno})"
    return vars(error).get("users_place", "")


def _is_users(file: str) -> bool:
    generated = file.startswith("<") and not file.startswith(("<string>", "<stdin>", "<ipython"))
    return not (generated or is_installed(Path(file)) or _is_ours(file))


def _is_ours(file: str) -> bool:
    ours = [folder for package in PACKAGES for folder in getattr(sys.modules.get(package), "__path__", ())]
    return any(Path(file).is_relative_to(folder) for folder in ours)
