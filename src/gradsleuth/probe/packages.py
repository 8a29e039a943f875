"""Whose code a file holds: the user's, a library's, or Python's, torch's and ours."""

import os
import sys
import sysconfig

USER = "<user>"
OURS = os.path.dirname(os.path.dirname(os.path.abspath(__file__))) + os.sep
_PYTHON = tuple(
    os.path.join(resolve(sysconfig.get_path(name)), "")
    for name in ("stdlib", "platstdlib")
    for resolve in (os.path.abspath, os.path.realpath)
)
_SCRIPTS = sysconfig.get_path("scripts")


def package_of(path: str) -> str:
    """`USER`, the name of an installed library, or "" for Python, torch and ourselves."""
    if path.startswith("<"):
        return USER if path.startswith(("<ipython-input", "<cell")) else ""
    parts = path.replace("\\", "/").split("/")
    for marker in ("site-packages", "dist-packages"):
        if marker in parts[:-1]:
            name = parts[parts.index(marker) + 1].removesuffix(".py")
            return "" if name in ("torch", "gradsleuth", "typing_extensions", "wrapt") else name
    torch_folder = os.path.dirname(getattr(sys.modules.get("torch"), "__file__", None) or OURS)
    if path.startswith((OURS, torch_folder + os.sep, *_PYTHON)) or "torchinductor_" in path:
        return ""
    return "" if os.path.dirname(path) == _SCRIPTS else USER
