"""msgpack with numpy arrays: the one encoding of messages and stored files."""

from collections.abc import Iterator
from contextlib import contextmanager
from io import BytesIO
from typing import Any

import msgpack
import numpy as np

from flappy_core.errors import InputError

DTYPES = {np.dtype(code).str for code in "?bBhHiIqQefd"}
_BYTES_HEADERS = {b"\xc4": 2, b"\xc5": 3, b"\xc6": 5}  # the length of each of msgpack's, by its first byte


def pack(value: Any) -> bytes:
    return msgpack.packb(value, default=_encode)


def unpack(data: bytes) -> Any:
    """Decode `data`. Arrays are read-only and share no memory with it; nothing is allocated that it does not back."""
    with _decoding():
        return msgpack.unpackb(data, object_hook=_decode)


def pack_with_rows(fields: dict[str, Any], rows: np.ndarray) -> bytes:
    """The rows' bytes come last, so that they can be read where they lie."""
    return pack([fields, rows.shape, rows.ravel().data])


def unpack_with_rows(data: bytes) -> tuple[dict[str, Any], np.ndarray]:
    """The rows are a view of `data`."""
    reader = msgpack.Unpacker(BytesIO(data), object_hook=_decode, max_buffer_size=max(min(len(data), 2**31 - 1), 1))
    with _decoding():
        _, fields, shape = reader.read_array_header(), reader.unpack(), reader.unpack()
        first = reader.tell() + _BYTES_HEADERS[reader.read_bytes(1)]
        return fields, np.frombuffer(data, np.uint8, offset=first).reshape(shape)


@contextmanager
def _decoding() -> Iterator[None]:
    try:
        yield
    except (ValueError, TypeError, KeyError, OverflowError, msgpack.UnpackException) as error:
        raise InputError(f"not valid msgpack ({error or type(error).__name__})") from None


def _encode(value: Any) -> Any:
    if isinstance(value, np.ndarray) and value.dtype.str in DTYPES:
        return {"$array": value.dtype.str, "shape": value.shape, "data": value.ravel().view(np.uint8).data}
    if isinstance(value, np.ndarray) and value.dtype == object:
        return {"$blobs": value.ravel().tolist(), "shape": value.shape}
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, int):  # numpy's generators have 128-bit states
        return {"$integer": hex(value)}
    raise TypeError(f"cannot encode {value!r}")


def _decode(mapping: dict[str, Any]) -> Any:
    if "$array" in mapping:
        if mapping["$array"] not in DTYPES:
            raise ValueError(f"unsupported array type {mapping['$array']!r}")
        return np.frombuffer(mapping["data"], mapping["$array"]).reshape(mapping["shape"])
    if "$blobs" in mapping:
        if set(map(type, mapping["$blobs"])) - {bytes}:
            raise ValueError("an array of objects may hold only bytes")
        return np.array(mapping["$blobs"], object).reshape(mapping["shape"])
    if "$integer" in mapping:
        return int(mapping["$integer"], 16)
    return mapping
