"""Keeps a copy of the run folder at a storage URL, and fetches one to resume from."""

import json
import shutil
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import BinaryIO
from urllib.parse import urlsplit

from flappy_core.checkpoints import STATE_FILE, numbered
from flappy_core.errors import FlappyError, InputError
from flappy_core.extras import require
from flappy_core.run_folder import RunFolder


def is_url(text: object) -> bool:
    return isinstance(text, str) and "://" in text


class Mirror:
    def __init__(self, url: str) -> None:
        import fsspec

        if urlsplit(url).password:
            raise InputError("the storage URL holds a password, which would be stored. Put it in the environment.")
        self.url = url
        if url.startswith("s3://"):
            require("s3", "an s3:// URL", "s3fs")
        try:
            self._store, root = fsspec.core.url_to_fs(url, use_listings_cache=False)
        except (ImportError, ValueError) as error:
            raise InputError(f"cannot use {url}: {error}") from None
        self._root = root.rstrip("/")
        self._sent: dict[str, tuple[int, int]] = {}
        self._thread: threading.Thread | None = None

    @contextmanager
    def _reaching(self, failure: type[FlappyError]) -> Iterator[None]:
        try:
            yield
        except FlappyError:
            raise
        except Exception as error:  # each store has exceptions of its own
            raise failure(f"cannot use {self.url}: {error or type(error).__name__}") from None

    def _listing(self) -> set[str]:
        return {path.removeprefix(self._root).lstrip("/") for path in self._store.find(self._root)}

    def claim(self, run_id: str, checkpoint: int) -> None:
        """Make sure that the URL can be written, and holds no work that mirroring this run would destroy."""
        with self._reaching(InputError):
            names = self._listing() - {".lock"}
            saved = [int(name.split("/")[1]) for name in names if name.endswith(STATE_FILE)]
            theirs = json.loads(self._store.cat_file(f"{self._root}/summary.json")) if "summary.json" in names else {}
            if names and theirs.get("run_id") != run_id:
                raise InputError(f"{self.url} is not empty. Pick another --mirror, or continue its run with --resume.")
            if max(saved, default=0) > checkpoint:
                raise InputError(f"{self.url} has a later checkpoint of this run. Continue it with --resume {self.url}")
            self._store.makedirs(self._root, exist_ok=True)
            self._store.pipe_file(f"{self._root}/.lock", b"")

    def download(self, run_dir: str | None) -> RunFolder:
        """Into a new, locked run folder."""
        with self._reaching(InputError):
            names = {name for name in self._listing() - {".lock"} if ".." not in name.split("/")}
            if not any(name.endswith(STATE_FILE) for name in names):
                raise InputError(f"nothing to resume: {self.url} has no checkpoint")
            folder = RunFolder.create(run_dir)
            for name in names:
                (folder.path / name).parent.mkdir(parents=True, exist_ok=True)
                self._store.get_file(f"{self._root}/{name}", str(folder.path / name))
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
            newest = [path for checkpoint in numbered(folder.checkpoints)[-1:] for path in checkpoint.iterdir()]
            small = (folder.summary, folder.config, folder.policy, folder.metrics, *folder.tensorboard.glob("*"))
            # A checkpoint's state goes last, since it is what makes the checkpoint count. Opening every file first
            # keeps pruning from taking any away.
            paths = [path for path in small if path.exists()] + sorted(newest, key=lambda path: path.name == STATE_FILE)
            files = [(path, path.stat(), opened.enter_context(path.open("rb"))) for path in paths]
            for path, status, file in files:
                self._send(path.relative_to(folder.path), (status.st_mtime_ns, status.st_size), file)
            self._prune()

    def _send(self, path: Path, stamp: tuple[int, int], file: BinaryIO) -> None:
        if self._sent.get(name := path.as_posix()) != stamp:
            self._store.makedirs(f"{self._root}/{name}".rpartition("/")[0], exist_ok=True)
            with self._store.transaction, self._store.open(f"{self._root}/{name}", "wb") as target:
                shutil.copyfileobj(file, target, 8 << 20)
            self._sent[name] = stamp

    def _prune(self) -> None:
        names = [name for name in self._listing() if name.startswith("checkpoints/")]
        whole = sorted((name.split("/")[1] for name in names if name.endswith(STATE_FILE)), key=int)
        for checkpoint in {name.split("/")[1] for name in names} - set(whole[-2:]):
            self._store.rm(f"{self._root}/checkpoints/{checkpoint}", recursive=True)
