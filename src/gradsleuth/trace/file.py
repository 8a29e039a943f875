"""The trace file: a magic word, the format, then frames of (length, CRC-32, MessagePack)."""

import functools
import operator
import os
import struct
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import msgspec

from gradsleuth.trace.base import FORMAT, Record
from gradsleuth.trace.records import RECORDS

SUFFIX = ".trace"
MAGIC = b"gradsleuth trace"
PREAMBLE = MAGIC + struct.pack("<I", FORMAT)
# The largest real record is a source file, or one step of a model with 100,000 tensors (4 MB).
MAX_RECORD_BYTES = 64 << 20

_FRAME = struct.Struct("<II")
_TAGS = {kind.__name__ for kind in RECORDS}
_encode = msgspec.msgpack.Encoder().encode


class TraceError(Exception):
    """A trace that cannot be read."""


def frame(record: Record) -> bytes:
    payload = _encode(record)
    return _FRAME.pack(len(payload), zlib.crc32(payload)) + payload


class Writer:
    """Appends to a trace. It holds no descriptor, which a script might close or a child inherit."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._started = False

    def write(self, records: Iterable[Record]) -> None:
        data = b"".join(map(frame, records))
        flags = os.O_WRONLY | os.O_APPEND | os.O_CREAT | getattr(os, "O_BINARY", 0)
        with open(os.open(self.path, flags, 0o666), "wb") as file:
            file.write(data if self._started else PREAMBLE + data)
        self._started = True


class _Tagged(msgspec.Struct):
    type: str
    event: "_Tagged | None" = None


@functools.cache
def _decoder() -> msgspec.msgpack.Decoder[Any]:
    return msgspec.msgpack.Decoder(functools.reduce(operator.or_, RECORDS))


class Reader:
    """Reads a trace that may still be growing. A record cut short is left for the next call."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._offset = 0

    def read(self) -> Iterator[Record]:
        with self.path.open("rb") as file:
            file.seek(self._offset)
            if self._offset == 0 and not self._check_preamble(file.read(len(PREAMBLE))):
                return
            while len(head := file.read(_FRAME.size)) == _FRAME.size:
                length, checksum = _FRAME.unpack(head)
                if length > MAX_RECORD_BYTES:
                    raise self._damaged(f"a record claims {length:,} bytes")
                payload = file.read(length)
                if len(payload) < length:
                    break
                if zlib.crc32(payload) != checksum:
                    raise self._damaged("a checksum does not match")
                record = self._decode(payload)
                self._offset += _FRAME.size + length
                if record is not None:
                    yield record

    @property
    def is_cut(self) -> bool:
        """Whether the last reading left the file's start, or a record, unfinished."""
        return self._offset == 0 or self._offset < self.path.stat().st_size

    def _check_preamble(self, data: bytes) -> bool:
        if not MAGIC.startswith(data[: len(MAGIC)]):
            raise TraceError(f"{self.path} is not a gradsleuth trace")
        if len(data) < len(PREAMBLE):
            return False
        (version,) = struct.unpack("<I", data[len(MAGIC) :])
        if version > FORMAT:
            raise TraceError(
                f"{self.path} has format {version}, and this gradsleuth reads up to {FORMAT}: "
                "upgrade gradsleuth to open it"
            )
        self._offset = len(PREAMBLE)
        return True

    def _decode(self, payload: bytes) -> Record | None:
        try:
            try:
                record: Record = _decoder().decode(payload)
            except msgspec.ValidationError:
                tagged = msgspec.msgpack.decode(payload, type=_Tagged)
                if (tagged.event or tagged).type in _TAGS:
                    raise
                return None  # A later release wrote a kind of record that this one lacks.
        except (msgspec.DecodeError, RecursionError, UnicodeDecodeError) as error:
            raise self._damaged(str(error)) from None
        return record

    def _damaged(self, reason: str) -> TraceError:
        return TraceError(f"{self.path} is damaged at byte {self._offset:,}: {reason}")
