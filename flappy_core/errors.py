"""The failures that users see as one line, with no traceback."""

import io
import shlex
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any


class FlappyError(Exception):
    """A failure whose message names its cause. Trying again cannot help."""

    exit_status = 1


class InputError(FlappyError, ValueError):
    """A setting, file or folder that the user has to correct."""

    exit_status = 2


class UnnamedCodeError(InputError):
    """A stored file asks for code that the user has not named."""

    def __init__(self, modules: Sequence[str], settings: Mapping[str, Any]) -> None:
        super().__init__(modules, settings)
        self.settings, names = settings, list(dict.fromkeys(modules))
        code = f"the module{'s' * (len(names) > 1)} {' and '.join(names)}"
        self.problem = f"this would run {code}, which a stored file names. If you trust that code"

    def __str__(self) -> str:
        return f"{self.problem}, pass {', '.join(f'{name}={value!r}' for name, value in self.settings.items())}"


def naming_flags(settings: Mapping[str, Any]) -> list[str]:
    """The flags that give these settings of the user's code."""
    flags = []
    for name, value in settings.items():
        for item in value if isinstance(value, list | tuple) else [value]:
            flags += ["--wrapper" if name == "wrappers" else f"--{name}", str(item)]
    return flags


class EnvError(FlappyError):
    """An environment raised. A run tries again with a new copy of it."""

    def __init__(self, message: str, frames: str = "") -> None:
        super().__init__(message, frames)
        self.message, self.frames = message, frames

    def __str__(self) -> str:
        return self.message


def frames_of(error: BaseException | None) -> list[str]:
    """The lines of the environment's own traceback, if one is behind this error."""
    while error is not None and not isinstance(error, EnvError):
        error = error.__cause__
    return error.frames.splitlines() if isinstance(error, EnvError) else []


class DivergedError(FlappyError):
    """The loss or the weights are no longer finite."""


def printable(text: object) -> str:
    """Control characters in a name or a message must not reach the terminal."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in str(text))


def escape_what_cannot_be_shown() -> None:
    """For a command: a name that the terminal's encoding lacks is no reason to fail."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")


def report(error: FlappyError, command: Sequence[str]) -> int:
    """Tell the user what went wrong with the command that they typed, and give the exit status."""
    message = str(error)
    if isinstance(error, UnnamedCodeError):
        message = f"{error.problem}, run: {shlex.join([*command, *naming_flags(error.settings)])}"
    with suppress(OSError):
        for line in frames_of(error):
            print(printable(line), file=sys.stderr)
        print(f"error: {printable(message)}", file=sys.stderr)
    return error.exit_status
