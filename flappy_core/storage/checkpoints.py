"""Checkpoints on disk: numbered folders of checksummed files, which appear whole or not at all."""

import os
import shutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from flappy_core.codec import pack, unpack
from flappy_core.errors import InputError
from flappy_core.storage.files import Format, NewerFormatError, sync

CHECKPOINT_FORMAT = Format("checkpoint", 2)
STATE_FILE = "state.msgpack"


def numbered(folder: Path) -> list[Path]:
    """The checkpoints in a folder, oldest first."""
    return sorted((path for path in folder.glob("[0-9]*") if path.name.isdecimal()), key=lambda path: int(path.name))


def damaged_numbers(folder: Path) -> set[int]:
    """Of the checkpoints that were set aside. No later one takes such a number, which a mirror may still have."""
    names = (path.name.removeprefix("damaged-") for path in folder.glob("damaged-*"))
    return {int(name) for name in names if name.isdecimal()}


def _part_file(checkpoint: Path, shard: int, part: int) -> Path:
    return checkpoint / f"replay-{shard:d}-{part:d}.msgpack"


class CheckpointWriter:
    def __init__(self, folder: Path, keep: int) -> None:
        self._folder, self._keep = folder, keep
        self._draft = folder / ".partial"
        self._parts: list[tuple[int, int]] = []
        self.discard()
        self._draft.mkdir(parents=True)

    def add_part(self, shard: int, part: int, data: bytes) -> None:
        """A shard's parts are numbered from its oldest transitions."""
        CHECKPOINT_FORMAT.write(_part_file(self._draft, shard, part), data)
        self._parts.append((shard, part))

    def take_over_part(self, shard: int, part: int, checkpoint: Path, number: int) -> bool:
        """Link to a part of the checkpoint that this one replaces, if that can be done.

        No other will do: the checkpoints that are kept share no file, so that damage to one leaves the rest.
        """
        if checkpoint not in self._replaced(numbered(self._folder)):
            return False
        try:
            os.link(_part_file(checkpoint, shard, number), _part_file(self._draft, shard, part))
        except OSError:
            return False
        self._parts.append((shard, part))
        return True

    def _replaced(self, earlier: list[Path]) -> list[Path]:
        return earlier[: max(len(earlier) + 1 - self._keep, 0)]

    def commit(self, state: dict[str, Any]) -> Path:
        parts = sorted(self._parts, key=lambda key: key[::-1])
        CHECKPOINT_FORMAT.write(self._draft / STATE_FILE, pack({"state": state, "parts": parts}))
        earlier = numbered(self._folder)
        last = max([0, *(int(path.name) for path in earlier), *damaged_numbers(self._folder)])
        sync(self._draft)
        path = self._draft.rename(self._folder / f"{last + 1:06d}")
        sync(self._folder)
        for old in self._replaced(earlier):
            old.rename(self._draft)  # so that a kill cannot leave half a checkpoint under its own name
            self.discard()
        return path

    def discard(self) -> None:
        shutil.rmtree(self._draft, ignore_errors=True)


@dataclass(frozen=True)
class Checkpoint:
    path: Path
    state: dict[str, Any]
    parts: list[tuple[int, int]]
    """The shard and number of each part of the replay, oldest first."""

    @property
    def updates(self) -> int:
        """Every format has this in the same place."""
        return self.state["pipeline"]["counts"]["updates"]

    def read_part(self, shard: int, part: int) -> bytes:
        return CHECKPOINT_FORMAT.read(_part_file(self.path, shard, part))


def read_checkpoint(path: Path) -> Checkpoint:
    """Checks every file of it."""
    body = CHECKPOINT_FORMAT.read(path / STATE_FILE)
    try:
        contents = unpack(body)
        checkpoint = Checkpoint(path, dict(contents["state"]), [(int(a), int(b)) for a, b in contents["parts"]])
    except (KeyError, TypeError, ValueError, OverflowError):
        raise InputError(f"{path / STATE_FILE} is not a well-formed checkpoint") from None
    for shard, part in checkpoint.parts:
        checkpoint.read_part(shard, part)
    return checkpoint


def newest_checkpoint(folder: Path, notify: Callable[[str], None]) -> Checkpoint:
    """The newest one that is whole. Damaged ones after it are set aside, so that they do not count as kept."""
    damaged: dict[Path, InputError] = {}
    for path in reversed(numbered(folder)):
        try:
            checkpoint = read_checkpoint(path)
        except NewerFormatError:
            raise
        except InputError as error:
            damaged[path] = error
            continue
        for bad, problem in damaged.items():
            notify(f"{problem}; falling back to checkpoint {path.name}")
            shutil.rmtree(folder / f"damaged-{bad.name}", ignore_errors=True)
            bad.rename(folder / f"damaged-{bad.name}")
        return checkpoint
    if damaged:
        raise InputError(f"no checkpoint is whole: {next(iter(damaged.values()))}")
    raise InputError(f"nothing to resume: the checkpoints of {folder.parent} are gone. Start a new run elsewhere.")
