"""Says what is missing for real PLE, without loading it."""

import importlib.util

from flappy_core.errors import InputError
from flappy_core.extras import require


def require_ple() -> None:
    if importlib.util.find_spec("ple") is None:
        raise InputError(
            "--engine ple needs PLE, which is not on PyPI. Follow its instructions at "
            "https://github.com/ntasfi/PyGame-Learning-Environment#installation, or use --engine fast."
        )
    require("ple", "--engine ple", "pygame", "PIL")
