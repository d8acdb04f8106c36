"""Stored files: versioned, checksummed, and never seen half written."""

import hashlib
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from flappy_core.codec import pack, unpack
from flappy_core.errors import InputError


class NewerFormatError(InputError):
    """The file is whole, but a later release wrote it."""


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Gives a draft to write, with the same suffix, which replaces `path` only once it is complete and on disk."""
    draft = path.with_name(f".partial-{path.name}")
    try:
        draft.touch()
        yield draft
        sync(draft)
        draft.replace(path)
    except OSError as error:
        raise OSError(error.errno, error.strerror or str(error), str(path)) from None
    finally:
        with suppress(OSError):
            draft.unlink()


@contextmanager
def writing(path: Path) -> Iterator[Path]:
    """`replacing`, for a path that the user chose."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with replacing(path) as draft:
            yield draft
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from None


def write_atomically(path: Path, data: bytes) -> None:
    with replacing(path) as draft:
        draft.write_bytes(data)


def sync(path: Path) -> None:
    """Of a file or a folder."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


@contextmanager
def reading(path: Path | str) -> Iterator[None]:
    """Report a failure to read the user's file as bad input."""
    try:
        yield
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text") from None


@dataclass(frozen=True)
class Format:
    """A kind of file: a msgpack map of `format`, `version`, `sha256` and `body`, itself msgpack."""

    name: str
    version: int

    def write(self, path: Path, body: bytes) -> None:
        header = {"format": f"flappy-apex {self.name}", "version": self.version}
        write_atomically(path, pack(header | {"sha256": _checksum(self.version, body), "body": body}))

    def read(self, path: Path) -> bytes:
        """The body, which is that of this version or an earlier one."""
        signature = pack("format") + pack(f"flappy-apex {self.name}")
        with reading(path), path.open("rb") as file:
            # Looking at the start first keeps a huge foreign file out of memory.
            if file.read(1 + len(signature))[1:] != signature:
                raise InputError(f"{path} is not a flappy-apex {self.name}")
            file.seek(0)
            return self.decode(file.read(), path)

    def decode(self, data: bytes, path: Path | str) -> bytes:
        try:
            envelope: Any = unpack(data)
            version, checksum, body = envelope["version"], envelope.get("sha256"), envelope.get("body", b"")
            written_as = next((n for n in range(1, self.version + 1) if _checksum(n, body) == checksum), None)
            newer = version > self.version and written_as is None
            whole = version == written_as and envelope["format"] == f"flappy-apex {self.name}"
        except (InputError, KeyError, TypeError):
            raise InputError(f"{path} is cut short or damaged") from None
        if newer:
            raise NewerFormatError(
                f"{path} has {self.name} format {version}, and this release reads up to {self.version}. "
                "Upgrade flappy-apex."
            )
        if not whole:
            raise InputError(f"{path} is damaged: its checksum does not match")
        return body


def _checksum(version: int, body: bytes) -> str:
    """Each version's differs, so that a damaged version number cannot pass for a later release's."""
    digest = hashlib.sha256(b"" if version == 1 else pack(version))
    digest.update(body)
    return digest.hexdigest()
