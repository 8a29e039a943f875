"""Between a file's bytes and its text, so that an edit changes nothing but the edited lines."""

import codecs
import difflib
from pathlib import Path

from gradsleuth.trace.source_text import decode, encoding_of


def read_text(path: str) -> str | None:
    try:
        return decode(Path(path).read_bytes())
    except (OSError, ValueError):
        return None


def encode_like(path: str, text: str) -> bytes:
    """The bytes that the file at `path` would hold with this text."""
    return encode(Path(path).read_bytes(), text)


def encode(original: bytes, text: str) -> bytes:
    """Lines that did not change keep their bytes. New ones end as their neighbours do."""
    bom = codecs.BOM_UTF8 if original.startswith(codecs.BOM_UTF8) else b""
    encoding = encoding_of(original).removesuffix("-sig")
    raw = original.removeprefix(bom).splitlines(keepends=True)
    endings = [line[len(line.rstrip(b"\r\n")) :] for line in raw] or [b"\n"]
    unfinished = not endings[-1]
    if unfinished:
        endings[-1] = endings[-2] if len(endings) > 1 else b"\n"
        raw[-1] += endings[-1]
    old, new = lines_of(decode(original)), lines_of(text)
    lines: list[bytes] = []
    for kind, i, j, k, m in difflib.SequenceMatcher(None, old, new, autojunk=False).get_opcodes():
        ending = endings[min(i, len(endings) - 1)]
        changed = (line.encode(encoding) + ending for line in new[k:m])
        lines += raw[i:j] if kind == "equal" else changed
    if unfinished and lines:
        lines[-1] = lines[-1].rstrip(b"\r\n")
    return bom + b"".join(lines)


def lines_of(text: str) -> list[str]:
    """Not `str.splitlines`, which also breaks at form feeds and Unicode separators."""
    return text.removesuffix("\n").split("\n") if text else []
