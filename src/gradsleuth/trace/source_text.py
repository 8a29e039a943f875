"""The text of a source file, as a run saves it. Both sides must read a file alike."""

import tokenize


def decode(data: bytes) -> str:
    """No BOM, LF line ends, and a final newline."""
    text = data.decode(encoding_of(data)).replace("\r\n", "\n").replace("\r", "\n")
    return text if text.endswith("\n") or not text else f"{text}\n"


def encoding_of(data: bytes) -> str:
    # Python accepts a declaration beside a comment in that encoding, and `tokenize` does not.
    lines = (line.decode(errors="replace").encode() for line in data.splitlines(keepends=True))
    try:
        return tokenize.detect_encoding(lines.__next__)[0]
    except SyntaxError:
        return "utf-8"
