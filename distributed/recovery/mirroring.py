"""Keeps a copy of the run folder at a storage URL, and fetches one to resume from.

Object stores have no locks. So each writer leaves a numbered claim, the highest claim owns the mirror, and a folder may
make the next claim only if it made the last one or was fetched from the mirror.
"""

import json
import math
import os
import random
import re
import secrets
import shutil
import socket
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from io import BytesIO
from typing import Any, BinaryIO
from urllib.parse import urlsplit

from flappy_core.errors import FlappyError, InputError
from flappy_core.extras import require
from flappy_core.policy.policy import POLICY_FILE
from flappy_core.storage.checkpoints import STATE_FILE, damaged_numbers, numbered
from flappy_core.storage.ledger import Ledger
from flappy_core.storage.run_folder import RunFolder, lasting

_STARTING_SECONDS = 120
_CLAIM = re.compile(r"\.writers/(\d+)-\w+")
_CHECKPOINT_FILE = re.compile(r"checkpoints/(\d+)/[\w-]+\.msgpack")
_OTHER_FILE = re.compile(r"summary\.json|config\.yaml|metrics\.jsonl|(policy|ledger)\.msgpack|tensorboard/\w[\w.-]*")


def is_url(text: object) -> bool:
    return isinstance(text, str) and "://" in text


def anchored(url: str) -> str:
    """So that a local path means the same folder when the run is resumed from elsewhere."""
    path = url.removeprefix("file://").removeprefix("local://")
    return url if is_url(path) or os.path.isabs(path) else f"file://{os.path.abspath(lasting(path))}"


def _whole_checkpoints(names: set[str]) -> list[int]:
    return sorted(int(m[1]) for name in names if (m := _CHECKPOINT_FILE.fullmatch(name)) and name.endswith(STATE_FILE))


def _claims(names: set[str]) -> list[str]:
    """Oldest first."""
    return sorted(filter(_CLAIM.fullmatch, names))


class Mirror:
    def __init__(self, url: str) -> None:
        import fsspec

        if urlsplit(url).password:
            raise InputError("the storage URL holds a password, which would be stored. Put it in the environment.")
        self.url = url
        if url.startswith("s3://"):
            require("s3", "an s3:// URL", "s3fs")
        try:
            self._store, root = fsspec.core.url_to_fs(url, use_listings_cache=False, skip_instance_cache=True)
        except (ImportError, ValueError) as error:
            raise InputError(f"cannot use {url}: {error}") from None
        self._root = root.rstrip("/")
        self._sent: dict[str, tuple[int, int]] = {}
        self._thread: threading.Thread | None = None
        self._claim: str | None = None
        self._fetched_under: list[str] | None = None  # the claim that owned the mirror when it was downloaded

    @contextmanager
    def _reaching(self, failure: type[FlappyError]) -> Iterator[None]:
        try:
            yield
        except FlappyError:
            raise
        except Exception as error:  # each store has exceptions of its own
            raise failure(f"cannot use {self.url}: {error or type(error).__name__}") from None

    def _listing(self) -> set[str]:
        names = {path.removeprefix(self._root).lstrip("/") for path in self._store.find(self._root)}
        return names - {"", ".lock"}

    def _read(self, name: str) -> bytes:
        return self._store.cat_file(f"{self._root}/{name}")

    def _fields(self, name: str) -> dict[str, Any]:
        try:
            return dict(json.loads(self._read(name)))
        except (FileNotFoundError, ValueError, TypeError):
            return {}

    def claim(self, ledger: Ledger, checkpoint: int) -> None:
        """Become the mirror's one writer, if it holds no work that mirroring this run would destroy."""
        if os.path.realpath(self._root) == os.path.realpath(ledger.folder.root) and "file" in self._store.protocol:
            raise InputError(f"{self.url} is the run folder itself. Pick another --mirror.")
        writer = {"host": socket.gethostname(), "folder": str(ledger.folder.root.resolve()), "time": time.time()}
        with self._reaching(InputError):
            while True:
                earlier = _claims(names := self._listing())
                self._refuse_to_destroy(names, ledger, checkpoint)
                number = int(re.split("[/-]", earlier[-1])[1]) + 1 if earlier else 1
                self._send(
                    claim := f".writers/{number:09d}-{secrets.token_hex(8)}", BytesIO(json.dumps(writer).encode())
                )
                if set(_claims(self._listing())) - set(earlier) == {claim}:
                    break
                self._store.rm_file(f"{self._root}/{claim}")  # another came at the same moment, and may also step back
                time.sleep(random.Random().uniform(0.05, 0.5))
            self._claim = claim
            ledger.mirror_claims.append(claim)
            for name in earlier:
                self._store.rm_file(f"{self._root}/{name}")
            if POLICY_FILE in names:
                ledger.consider(self._read(POLICY_FILE), f"{self.url}/{POLICY_FILE}")

    def has_finished(self, result: dict[str, Any], checkpoint: int) -> bool:
        """Whether it already holds all of the run that ended with this summary."""
        with self._reaching(InputError):
            theirs, checkpoints = self._fields("summary.json"), _whole_checkpoints(self._listing())
        return checkpoint in checkpoints and all(
            theirs.get(name) == result[name] for name in ("run_id", "wall_seconds")
        )

    def _refuse_to_destroy(self, names: set[str], ledger: Ledger, checkpoint: int) -> None:
        latest = _claims(names)[-1:]
        writer = self._fields(latest[0]) if latest else {}
        here = writer.get("host") == socket.gethostname()
        same_folder = here and writer["folder"] == str(ledger.folder.root.resolve())
        ours = any(name in ledger.mirror_claims for name in latest)
        where = f"{writer['folder']} on {writer['host']}" if writer else "another folder"
        if here and not same_folder and RunFolder(writer["folder"]).is_locked():
            raise InputError(f"{self.url} is being written by the run in {where}. Pick another --mirror.")
        if self._fetched_under == latest:
            return
        if names == set(_claims(names)):  # nothing was uploaded, and a writer elsewhere may be dead or only starting
            if latest and not (here or ours) and time.time() < writer.get("time", math.inf) + _STARTING_SECONDS:
                raise InputError(f"{self.url} has just been taken by the run in {where}. Pick another --mirror.")
            return
        ways = f"Continue that with --resume {self.url}, or this folder with --mirror none."
        if not ours and self._fields("summary.json").get("run_id") != ledger.run_id:
            raise InputError(f"{self.url} is not empty. Pick another --mirror, or continue its run with --resume.")
        if max(_whole_checkpoints(names), default=0) > checkpoint:
            raise InputError(f"{self.url} has a later checkpoint of this run. {ways}")
        if latest and not (ours or same_folder):
            raise InputError(f"{self.url} now belongs to the copy of this run in {where}. {ways}")

    def download(self, run_dir: str | None, on_error: ExitStack) -> RunFolder:
        """Into a new, locked run folder. `on_error` gets what takes it away again."""
        with self._reaching(InputError):
            if not (whole := _whole_checkpoints(names := self._listing())):
                if "ledger.msgpack" not in names:
                    raise InputError(f"nothing to resume: {self.url} has no checkpoint")
                names.discard("summary.json")  # its first upload was cut off, and this lists what never arrived
            self._fetched_under, folder = _claims(names)[-1:], RunFolder.create(run_dir)
            on_error.callback(folder.abandon)
            on_error.callback(shutil.rmtree, folder.checkpoints, ignore_errors=True)
            for name in names:
                if ((part := _CHECKPOINT_FILE.fullmatch(name)) and int(part[1]) in whole) or _OTHER_FILE.fullmatch(
                    name
                ):
                    (path := folder.root / name).parent.mkdir(parents=True, exist_ok=True)
                    on_error.callback(path.unlink, missing_ok=True)
                    self._store.get_file(f"{self._root}/{name}", str(path))
        return folder

    def upload_soon(self, folder: RunFolder, notify: Callable[[str], None]) -> None:
        """In a thread, unless the last upload is still going. A failure only waits for the next checkpoint."""

        def upload() -> None:
            try:
                self._upload(folder)
            except FlappyError as error:
                notify(f"{error}; trying again after the next checkpoint")

        if self._thread is None or not self._thread.is_alive():
            self._thread = threading.Thread(target=upload, name="mirror", daemon=True)
            self._thread.start()

    def upload(self, folder: RunFolder) -> None:
        if self._thread is not None:
            self._thread.join()
        self._upload(folder)

    def _upload(self, folder: RunFolder) -> None:
        with self._reaching(FlappyError), ExitStack() as opened:
            newest = [path for checkpoint in numbered(folder.checkpoints)[-1:] for path in checkpoint.glob("*.msgpack")]
            small = (folder.ledger, folder.summary, folder.config, folder.policy, folder.metrics)
            # A checkpoint's state goes last, since it is what makes the checkpoint count. Opening every file first
            # keeps pruning from taking any away.
            paths = [path for path in (*small, *folder.tensorboard.glob("*")) if path.is_file()]
            paths += sorted(newest, key=lambda path: path.name == STATE_FILE)
            files = [(path, path.stat(), opened.enter_context(path.open("rb"))) for path in paths]
            for path, status, file in files:
                name, stamp = path.relative_to(folder.root).as_posix(), (status.st_mtime_ns, status.st_size)
                if self._sent.get(name) != stamp:
                    self._check_ownership()
                    self._send(name, file)
                    self._sent[name] = stamp
            self._prune(folder)

    def _check_ownership(self) -> None:
        if not self._store.exists(f"{self._root}/{self._claim}"):
            raise FlappyError(f"{self.url} was taken over by another writer or emptied, so this run has no mirror")

    def _send(self, name: str, file: BinaryIO) -> None:
        self._store.makedirs(f"{self._root}/{name}".rpartition("/")[0], exist_ok=True)
        with self._store.transaction, self._store.open(f"{self._root}/{name}", "wb") as target:
            shutil.copyfileobj(file, target, 8 << 20)

    def _prune(self, folder: RunFolder) -> None:
        names, damaged = self._listing(), damaged_numbers(folder.checkpoints)
        self._check_ownership()
        kept = [number for number in _whole_checkpoints(names) if number not in damaged][-2:]
        for old in {m[1] for name in names if (m := _CHECKPOINT_FILE.fullmatch(name)) and int(m[1]) not in kept}:
            with suppress(FileNotFoundError):
                self._store.rm(f"{self._root}/checkpoints/{old}", recursive=True)
