"""A program that waits for its input to close, then ends a workspace's processes and removes it.

Its input closes however our process ends, by SIGKILL too.
"""

import contextlib
import os
import sys
import time

# Names the workspace, in the environment of every process that runs there.
MARK = "GRADSLEUTH_WORKSPACE"
_MAX_ROUNDS, _ROUND_S = 50, 0.1


def _kill_marked(folder: str) -> bool:
    """Whether there was any. One that has renamed itself has lost its mark, but not its parent."""
    import psutil

    doomed = set()
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error):
            if process.environ().get(MARK) == folder:
                doomed |= {process, *process.children(recursive=True)}
    for process in doomed:
        with contextlib.suppress(psutil.Error):
            process.kill()
    return bool(doomed)


def _clean(folder: str, *links: str) -> None:
    from gradsleuth.sandbox.shadow import remove_tree

    # One may fork, or write, while the others are being ended.
    for _ in range(_MAX_ROUNDS):
        if not _kill_marked(folder):
            break
        time.sleep(_ROUND_S)
    remove_tree(folder)
    for link in links:
        with contextlib.suppress(OSError):
            os.unlink(link)


if __name__ == "__main__":
    sys.stdin.buffer.read()
    _clean(*sys.argv[1:])
