"""Stands, on the script's PATH, in front of the programs that publish or queue a job.

As a program it imports only the standard library: `programs.py NOTES PROGRAM ARGS...`.
"""

import contextlib
import os
import re
import signal
import sys
from collections.abc import Callable, Sequence
from typing import NoReturn

# In a shadow's `run` folder: a line for each thing that was held back.
HELD_BACK = "held-back"
# What they start is not our descendant, and so is not confined.
QUEUES = ("sbatch", "srun", "salloc", "qsub", "bsub", "condor_submit", "systemd-run")

_REMOTE = re.compile(r"[\w.@-]{2,}:")
# Neither the file after one of these options, nor a folder with one of these names, is sent.
_KEY_OPTIONS = ("-i", "-F", "--config")
_VERBS = ("s3", "storage", "cp", "copy", "sync")
_CURL_SENDS = re.compile(
    r"-[sSfLkvi]*[dFT].*|--(data.*|form.*|json|upload-file)|(-[sSfLkvi]*X)?(POST|PUT|PATCH|DELETE)"
)


def _copies_out(words: Sequence[str]) -> bool:
    """Whether a local file comes before a remote place, or a remote one is removed."""
    remote = [n for n, word in enumerate(words) if _REMOTE.match(word) and not os.path.exists(word)]
    before = words[: remote[-1]] if remote else ()
    pairs = zip(("", *before), before, strict=False)
    files = [word for last, word in pairs if last not in _KEY_OPTIONS and word not in _VERBS]
    return len(remote) > 1 or any(os.path.exists(w) or w in ("rm", "delete", "-") for w in files)


PUBLISHERS: dict[str, Callable[[Sequence[str]], bool]] = {
    "git": lambda words: "push" in words and "stash" not in words,
    "dvc": lambda words: "push" in words,
    "curl": lambda words: any(map(_CURL_SENDS.fullmatch, words)),
    "wget": lambda words: any(word.startswith(("--post-", "--body-")) for word in words),
    **dict.fromkeys(("scp", "rsync", "rclone", "aws", "s5cmd", "gsutil", "gcloud"), _copies_out),
    "azcopy": _copies_out,
}


def leave_note(path: str, line: str) -> None:
    with contextlib.suppress(OSError), open(path, "ab") as notes:
        notes.write(" ".join(line.split()).encode(errors="replace") + b"\n")


def _main(folder: str, program: str, *words: str) -> NoReturn:
    name = os.path.basename(program)
    if name in QUEUES:
        leave_note(os.path.join(folder, HELD_BACK), f"a job for {name}")
        sys.exit(f"gradsleuth keeps this run from using {name}: --allow-unconfined lets it")
    if PUBLISHERS[name](words):
        leave_note(os.path.join(folder, HELD_BACK), f"what {name} would have sent")
        sys.exit()
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    os.execv(program, [program, *words])


if __name__ == "__main__":
    _main(*sys.argv[1:])
