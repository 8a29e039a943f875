"""Runs at the start of every Python under `gradsleuth run`, because it is on PYTHONPATH.

That Python may be old, or lack gradsleuth, so this file asks little of it and never raises.
"""

import os
import sys


def _leave_word(folder: str, name: str, text: str) -> None:
    try:
        with open(os.path.join(folder, name), "w", encoding="utf-8", errors="replace") as file:
            file.write(text)
    except OSError:
        pass


def _start_probe() -> None:
    folder = os.environ.get("GRADSLEUTH_RUN")
    if not folder or not os.path.isdir(folder):
        return
    try:
        from gradsleuth.probe.boot import boot

        boot(folder)
        _leave_word(folder, "started", sys.executable)
    except Exception as error:
        _leave_word(folder, "failed", f"{sys.executable}: {type(error).__name__}: {error}")


def _give_way() -> None:
    """Leave `sys.path`, and run the sitecustomize that this one hides."""
    here = os.path.dirname(os.path.abspath(__file__))
    sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != here]
    ours = sys.modules.pop("sitecustomize")
    try:
        __import__("sitecustomize")
    except ImportError as error:
        if error.name != "sitecustomize":
            raise
    finally:
        sys.modules.setdefault("sitecustomize", ours)


if __name__ == "sitecustomize":
    try:
        _give_way()
    finally:
        _start_probe()
