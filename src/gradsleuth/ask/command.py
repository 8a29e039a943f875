"""Runs the user's command, as they would themselves: unconfined, and with their environment."""

import os
import shlex
import shutil
import subprocess
import tempfile
import threading
import time
from collections.abc import Sequence
from typing import IO

from gradsleuth.messages.errors import UsageError
from gradsleuth.messages.phrases import count
from gradsleuth.rerun.follow import POLL_S, kill_session
from gradsleuth.trace.masking import masked

# Far more than any model writes in one answer.
MAX_REPLY_BYTES = 1 << 20
MAX_COMPLAINT = 200


class NoReply(Exception):
    """Its text is a clause about the command."""


def words_of(command: str) -> tuple[str, ...]:
    try:
        words = tuple(shlex.split(command))
    except ValueError as error:
        raise UsageError(f"--ask cannot be split as a shell would: {str(error).lower()}") from None
    if not words:
        raise UsageError("--ask needs a command that reads a prompt on its standard input")
    return words


def reply_to(brief: str, words: Sequence[str], seconds: float, stop: threading.Event) -> str:
    # With files for pipes, a command that reads nothing, or leaves a child behind, blocks no one.
    with (
        tempfile.TemporaryFile() as stdin,
        tempfile.TemporaryFile() as stdout,
        tempfile.TemporaryFile() as stderr,
    ):
        stdin.write(brief.encode(errors="replace"))
        stdin.seek(0)
        try:
            child = subprocess.Popen(
                [shutil.which(words[0]) or words[0], *words[1:]],
                stdin=stdin,
                stdout=stdout,
                stderr=stderr,
                start_new_session=True,
            )
        except OSError as error:
            raise NoReply(f"could not be started ({error.strerror})") from None
        deadline = time.monotonic() + seconds
        try:
            while child.poll() is None and max(_size(stdout), _size(stderr)) <= MAX_REPLY_BYTES:
                if stop.wait(POLL_S):
                    raise NoReply("was interrupted")
                if time.monotonic() > deadline:
                    waited = count(round(seconds), "second")
                    raise NoReply(f"timed out after {waited} (--budget gives more)")
        finally:
            if is_unfinished := child.returncode is None:
                kill_session(child)
        if is_unfinished or _size(stdout) > MAX_REPLY_BYTES:
            raise NoReply(f"wrote more than {MAX_REPLY_BYTES:,} bytes")
        if child.returncode:
            said = masked(_text(stderr).strip().rpartition("\n")[2])[:MAX_COMPLAINT]
            raise NoReply(f"failed with status {child.returncode}" + f" ({said})" * bool(said))
        return _text(stdout)


def _size(file: IO[bytes]) -> int:
    return os.fstat(file.fileno()).st_size


def _text(file: IO[bytes]) -> str:
    file.seek(0)
    data = file.read(MAX_REPLY_BYTES)
    # PowerShell saves an answer as UTF-16.
    is_wide = data.startswith((b"\xff\xfe", b"\xfe\xff"))
    return data.decode("utf-16" if is_wide else "utf-8-sig", errors="replace")
