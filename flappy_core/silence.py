"""Keeps the chatter of other libraries, compiled ones included, off the user's terminal."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout


@contextmanager
def silence() -> Iterator[None]:
    saved = [os.dup(1), os.dup(2)]
    try:
        with open(os.devnull, "w") as nowhere, redirect_stdout(nowhere):
            for descriptor in (1, 2):
                os.dup2(nowhere.fileno(), descriptor)
            yield
    finally:
        for descriptor, copy in enumerate(saved, 1):
            os.dup2(copy, descriptor)
            os.close(copy)
