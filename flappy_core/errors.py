"""The failures that users see as one line, with no traceback."""

import io
import sys
from contextlib import suppress


class FlappyError(Exception):
    """A failure whose message names its cause. Trying again cannot help."""

    exit_status = 1


class InputError(FlappyError, ValueError):
    """A setting, file or folder that the user has to correct."""

    exit_status = 2


class DivergedError(FlappyError):
    """The loss or the weights are no longer finite."""


def printable(text: object) -> str:
    """Control characters in a name or a message must not reach the terminal."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in str(text))


def escape_what_cannot_be_shown() -> None:
    """For a command: a name that the terminal's encoding lacks is no reason to fail."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")


def report(error: FlappyError) -> int:
    """Tell the user, and give the exit status."""
    with suppress(OSError):
        print(f"error: {printable(error)}", file=sys.stderr)
    return error.exit_status
