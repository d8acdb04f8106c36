"""Train a policy. `flappy train`, `python -m distributed.launch` and `train.py` are this one command.

Settings come from the game's defaults, then the recipe, then the file, then the flags. The defaults in brackets are
those of the flappy game.
"""

import sys
import time
from collections.abc import Sequence
from typing import NoReturn

from distributed.control.stopping import Stop, run_as_process
from flappy_core.packages import refuse_shadowing


def main(arguments: Sequence[str] | None = None) -> NoReturn:
    began = time.monotonic()
    # Signals are taken over before numpy starts its threads, which is why the other imports come later.
    typed = sys.argv[1:] if arguments is None else arguments
    run_as_process(lambda stop: _run(typed, stop, began), ["flappy", "train", *typed])


def _run(arguments: Sequence[str], stop: Stop, began: float) -> int:
    refuse_shadowing()
    from distributed.options.flags import Parser, given_settings
    from distributed.options.resolve import fields

    parser = Parser("flappy train", __doc__)
    parser.add_argument("--config", metavar="FILE", help="Read settings from a YAML file.")
    parser.add_argument("--resume", metavar="RUN", help="Continue a run from its newest checkpoint.")
    parser.add_settings(fields())
    options = parser.parse(arguments)

    from distributed.monitoring.display import for_stdout
    from distributed.options.settings_file import with_config
    from distributed.training import train

    given = with_config(options.config, given_settings(options))
    display = for_stdout()
    stop.last_words.append(display.close)
    train(given, options.resume, display, stop, began, owns_process=True)
    return 128 + stop.signal if stop.signal else 0


if __name__ == "__main__":
    main()
