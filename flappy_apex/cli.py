"""The `flappy` command. Each subcommand is a module that loads only when it is used."""

import difflib
import os
import signal
import sys
from importlib import import_module, metadata
from typing import NoReturn

from flappy_core.errors import FlappyError, InputError, escape_what_cannot_be_shown, report
from flappy_core.packages import refuse_shadowing

COMMANDS = {
    "train": "Train a policy, on Ray or in one process",
    "evaluate": "Score a policy in fresh greedy games",
    "prove": "Prove that a policy can never crash, or find a course on which it does",
    "solve": "Say whether a level can be survived for ever, and find the narrowest gap that can",
    "sweep": "Search settings over several seeds, and rank them",
    "watch": "See a policy play, in a window or as a GIF or MP4",
    "report": "Chart runs or a sweep in a single HTML page",
    "export": "Write a policy as ONNX",
}


def main() -> NoReturn:
    if sys.argv[1:2] == ["train"]:
        from distributed.launch import main as train

        train(sys.argv[2:])
    if sys.argv[1:2] == ["sweep"]:
        from distributed.control.stopping import run_as_process

        run_as_process(lambda _: run(sys.argv[1:]), ["flappy", *sys.argv[1:]])
    escape_what_cannot_be_shown()
    try:
        status = run(sys.argv[1:])
        sys.stdout.flush()
    except FlappyError as error:
        status = report(error, ["flappy", *sys.argv[1:]])
    except KeyboardInterrupt:
        status = 128 + signal.SIGINT
    except BrokenPipeError:
        os._exit(128 + signal.SIGPIPE)
    sys.exit(status)


def run(arguments: list[str]) -> int:
    """Any command but `train`, which needs the process to itself."""
    command = arguments[0] if arguments else "--help"
    if command in ("-h", "--help", "help"):
        lines = [f"  {name:10}{purpose}" for name, purpose in COMMANDS.items()]
        print("usage: flappy COMMAND [options]", "", *lines, "", "flappy COMMAND --help lists its options.", sep="\n")
        return 0
    if command == "--version":
        print(f"flappy-apex {metadata.version('flappy-apex')}")
        return 0
    if command not in COMMANDS:
        hints = difflib.get_close_matches(command, COMMANDS, n=1)
        raise InputError(f"unknown command {command!r}. " + (f"Did you mean {hints[0]}?" if hints else "See --help."))
    refuse_shadowing()
    return import_module(f"flappy_apex.commands.{command}").run(arguments[1:])
