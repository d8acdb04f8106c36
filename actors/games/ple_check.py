"""Says what is missing for real PLE, without loading it."""

import importlib.metadata
import importlib.util

from flappy_core.errors import InputError


def require_ple() -> None:
    if importlib.util.find_spec("ple") is None:
        raise InputError(
            "--engine ple needs PLE, which is not on PyPI. Follow its instructions at "
            "https://github.com/ntasfi/PyGame-Learning-Environment#installation, or use --engine fast."
        )
    if not (importlib.util.find_spec("pygame") and importlib.util.find_spec("PIL")):
        raise InputError("--engine ple needs pygame and Pillow. In the checkout, run: pip install '.[ple]'")
    if any(importlib.metadata.distributions(name="pygame-ce")):
        raise InputError(
            "pygame-ce rounds positions differently from pygame, which changes PLE's game. "
            "Run: pip uninstall pygame-ce pygame && pip install pygame"
        )
