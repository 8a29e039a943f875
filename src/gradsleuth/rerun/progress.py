"""What the user sees while executions go on."""

import contextlib
import sys
from typing import IO

from rich.console import Console
from rich.progress_bar import ProgressBar

from gradsleuth.report.text import printable

BAR_WIDTH = 20


class Progress:
    """Lines that stay, and on a terminal one bar beneath them that is redrawn."""

    def __init__(self, stream: IO[str] | None = None) -> None:
        self._console = Console(file=stream, highlight=False) if stream else None
        self._drawn = self._mid_line = False

    def say(self, text: str) -> None:
        self.clear()
        self._write("\n" * self._mid_line + f"gradsleuth: {printable(text)}\n")
        self._mid_line = False

    def bar(self, share: float, text: str) -> None:
        console = self._console
        if console is None or not console.file.isatty() or self._mid_line:
            return
        with console.capture() as capture:
            console.print(ProgressBar(1.0, share, width=BAR_WIDTH), end="")
        label = printable(text)[: max(console.width - BAR_WIDTH - 2, 0)]
        self._write(f"\r\x1b[2K{capture.get()} {label}")
        self._drawn = True

    def clear(self) -> None:
        if self._drawn:
            self._write("\r\x1b[2K")
            self._drawn = False

    def pass_on(self, data: bytes, name: str) -> None:
        """Repeat the script's output on our stream of that name."""
        if data:
            self.clear()
            stream = getattr(sys, name)
            with contextlib.suppress(OSError, ValueError):
                stream.buffer.write(data)
                stream.flush()
            self._mid_line = stream.isatty() and not data.endswith(b"\n")

    def _write(self, text: str) -> None:
        if self._console is not None:
            with contextlib.suppress(OSError, ValueError):
                self._console.file.write(text)
                self._console.file.flush()
