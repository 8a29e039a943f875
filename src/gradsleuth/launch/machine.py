"""Records the CPU's features for a script that died too suddenly to record anything."""

import contextlib
import os
import re
from pathlib import Path

from gradsleuth.trace.file import SUFFIX, Writer
from gradsleuth.trace.plan import TORCH_SEEN
from gradsleuth.trace.process import Machine

# SIGILL; the same as a shell reports it; and Windows's STATUS_ILLEGAL_INSTRUCTION.
_ILLEGAL_INSTRUCTION = (-4, 132, 0xC000001D)
_VECTOR_FEATURES = re.compile(r"\b(sse4_2|avx|avx2|fma|avx512f|avx512_bf16|amx_tile|asimd|sve2?)\b")


def note_illegal_instruction(folder: Path, status: int) -> None:
    if status in _ILLEGAL_INSTRUCTION:
        features = dict.fromkeys(_VECTOR_FEATURES.findall(_text(Path("/proc/cpuinfo"))))
        torch, _, kernels = _text(folder / TORCH_SEEN).partition("\n")
        with contextlib.suppress(OSError):
            writer = Writer(folder / f"{os.getpid()}-machine{SUFFIX}")
            writer.write([Machine(tuple(features), torch, kernels)])


def _text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8", errors="replace")
    except OSError:
        return ""
