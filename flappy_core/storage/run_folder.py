"""The folder that a run writes: its files, and the lock that gives it one writer."""

import fcntl
import itertools
import json
import math
import os
import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

from flappy_core.errors import InputError
from flappy_core.policy.policy import POLICY_FILE
from flappy_core.storage.files import reading, write_atomically

_RESERVE_BYTES = 64 << 10
_KIND_BYTES = len('{"kind": "pro')  # every row starts with its kind


def lasting(path: Path | str) -> Path:
    """In a Ray job, whose own folder is temporary, a relative path is taken from the home folder."""
    path = Path(path).expanduser()
    return path if path.is_absolute() or "working_dir_files" not in Path.cwd().parts else Path.home() / path


class RunFolder:
    def __init__(self, path: Path | str) -> None:
        self.path = Path(path).expanduser()
        """As the user gave it, for messages."""
        self.root = self.path.absolute()
        self.config = self.root / "config.yaml"
        self.metrics = self.root / "metrics.jsonl"
        self.policy = self.root / POLICY_FILE
        self.ledger = self.root / "ledger.msgpack"
        self.checkpoints = self.root / "checkpoints"
        self.tensorboard = self.root / "tensorboard"
        self.summary = self.root / "summary.json"
        self.errors = self.root / "errors.log"
        self._lock: int | None = None

    @classmethod
    def create(cls, path: Path | str | None) -> Self:
        """Make and lock a folder for a new run: `path`, or a fresh one under runs/."""
        try:
            folder = cls(_fresh_folder(lasting("runs")) if path is None else lasting(path))
            folder.path.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            reason = "a file is in the way" if isinstance(error, FileExistsError) else error.strerror
            raise InputError(f"cannot make the run folder {path or 'runs'}: {reason}") from None
        folder.lock()
        ours = (folder.summary, folder.policy, folder.checkpoints, folder.metrics, folder.config, folder.ledger)
        taken = next((file.name for file in ours if file.exists()), None)
        if taken and not folder._never_trained():
            folder.unlock()
            raise InputError(
                f"{folder.path} already holds {taken}, which a new run would overwrite. "
                "Pick another --run-dir, or continue a run with --resume."
            )
        return folder

    def holds_a_run(self) -> bool:
        """A config.yaml or a checkpoints/ alone may be the user's own."""
        with suppress(InputError):
            if "run_id" in self.read_summary():
                return True
        return self.ledger.is_file() or any(self.checkpoints.glob("[0-9]*/*.msgpack"))

    def abandon(self) -> None:
        """Undo `create`, for a run that was refused."""
        with suppress(OSError):
            (self.root / ".lock").unlink()
            for folder in filter(Path.exists, (self.tensorboard, self.root)):
                folder.rmdir()
        self.unlock()

    def _never_trained(self) -> bool:
        """Whether a run began here and ended before it had anything to keep."""
        if self.policy.exists() or self.checkpoints.exists():
            return False
        try:
            return self.read_summary().get("updates") == 0
        except InputError:
            return False

    def lock(self) -> None:
        """Become the folder's only writer, until `unlock` or the end of this process, however it ends."""
        try:
            descriptor = os.open(self.root / ".lock", os.O_RDWR | os.O_CREAT, 0o666)
        except OSError as error:
            raise InputError(f"cannot write to {self.path}: {error.strerror}") from None
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            os.close(descriptor)
            raise InputError(f"another process is training in {self.path}") from None
        self._lock = descriptor
        with suppress(OSError):
            os.write(descriptor, bytes(_RESERVE_BYTES))

    def is_locked(self) -> bool:
        try:
            with (self.root / ".lock").open("rb") as file:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except OSError as error:
            return isinstance(error, BlockingIOError)
        return False

    def free_reserve(self) -> None:
        """The lock file holds some disk space back, so that the last summary fits on a disk that has filled up."""
        if self._lock is not None:
            os.ftruncate(self._lock, 0)

    def unlock(self) -> None:
        if self._lock is not None:
            os.close(self._lock)
            self._lock = None

    def write_summary(self, summary: dict[str, Any]) -> None:
        write_atomically(self.summary, json.dumps(json_safe(summary), indent=2).encode() + b"\n")

    def read_summary(self) -> dict[str, Any]:
        with reading(self.summary):
            text = self.summary.read_text("utf-8")
        try:
            return dict(json.loads(text))
        except (ValueError, TypeError):
            raise InputError(f"{self.summary} is not a run's summary") from None

    def read_metrics(self, most: int | None = None) -> Iterator[dict[str, Any]]:
        return read_metrics(self.metrics, most)


def read_metrics(path: Path, most: int | None = None) -> Iterator[dict[str, Any]]:
    """Each whole row, since a run in progress may have written part of the last.

    With `most`, a kind of row that has more is thinned evenly before any is parsed, keeping its last.
    """
    kept: dict[bytes, list[tuple[int, bytes]]] = defaultdict(list)
    last: dict[bytes, tuple[int, bytes]] = {}
    seen: Counter[bytes] = Counter()
    strides: dict[bytes, int] = defaultdict(lambda: 1)
    with reading(path), path.open("rb") as file:
        for numbered in enumerate(file, 1):
            if numbered[1].endswith(b"\n"):
                kind = numbered[1][:_KIND_BYTES]
                last[kind] = numbered
                if seen[kind] % strides[kind] == 0:
                    kept[kind].append(numbered)
                    if most and len(kept[kind]) > most:
                        kept[kind], strides[kind] = kept[kind][::2], 2 * strides[kind]
                seen[kind] += 1
    for number, line in sorted({*last.values(), *itertools.chain(*kept.values())}):
        try:
            yield dict(json.loads(line))
        except (ValueError, TypeError):
            raise InputError(f"line {number} of {path} is not a row of metrics") from None


def json_safe(value: Any) -> Any:
    """With null for NaN and infinity, which JSON does not have."""
    if isinstance(value, dict):
        return {name: json_safe(item) for name, item in value.items()}
    return None if isinstance(value, float) and not math.isfinite(value) else value


def _fresh_folder(parent: Path) -> Path:
    parent.mkdir(exist_ok=True)
    stamp = time.strftime("%Y%m%d-%H%M%S")
    for attempt in itertools.count(1):
        path = parent / (stamp if attempt == 1 else f"{stamp}-{attempt}")
        try:
            path.mkdir()
        except FileExistsError:
            continue
        break
    return path
