"""Keeps other libraries, compiled ones included, off the user's terminal and screen for a while."""

import ctypes
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress

_C_LIBRARY = ctypes.CDLL(None)


@contextmanager
def silence() -> Iterator[None]:
    with open(os.devnull, "w") as nowhere, redirected(1, nowhere.fileno()), redirected(2, nowhere.fileno()):
        yield


@contextmanager
def redirected(descriptor: int, target: int) -> Iterator[None]:
    """Leaves `sys.stdout` itself alone: a library that noted a stand-in could put it back after it was closed."""
    _flush()
    saved = os.dup(descriptor)
    try:
        os.dup2(target, descriptor)
        yield
    finally:
        _flush()
        os.dup2(saved, descriptor)
        os.close(saved)


@contextmanager
def environment(**values: str) -> Iterator[None]:
    before = {name: os.environ[name] for name in values if name in os.environ}
    os.environ.update(values)
    try:
        yield
    finally:
        for name in values:
            os.environ.pop(name, None)
        os.environ.update(before)


def _flush() -> None:
    _C_LIBRARY.fflush(None)
    for stream in (sys.stdout, sys.stderr):
        with suppress(OSError):
            stream.flush()
