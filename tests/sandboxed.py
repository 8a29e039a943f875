"""Run a script in a shadow, with or without the kernel's guarantee."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

from gradsleuth.sandbox import confine
from gradsleuth.sandbox.environment import Access, environment

# In CI these tests fail instead: a green run must have tested the confinement.
needs_kernel = pytest.mark.skipif(
    confine.why_unconfined() is not None and not os.environ.get("CI"),
    reason=str(confine.why_unconfined()),
)
with_and_without_kernel = pytest.mark.parametrize(
    "confined", [pytest.param(True, marks=needs_kernel), False]
)
# Larger than what a shadow copies.
BIG = b"x" * 300_000


def write(folder, files):
    for name, content in files.items():
        path = Path(folder, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(
            content if isinstance(content, bytes) else textwrap.dedent(content).encode()
        )


def state(folder):
    """Every name, byte, mode and modification time below `folder`."""
    return {
        path: (path.lstat().st_mode, path.lstat().st_mtime_ns, path.is_file() and path.read_bytes())
        for path in [Path(folder), *Path(folder).rglob("*")]
    }


def run(shadow, *argv, confined, redirect=True, access=None, env=None):
    """Return the standard output of `python *argv`, which must succeed."""
    access = access or Access()
    env = environment(shadow, access, {**os.environ, **(env or {})})
    if redirect:
        hook = f"""
            from gradsleuth.sandbox.redirect import install
            install({shadow.root!r}, {access.writable!r}, sockets={access.sockets},
                    edited={shadow.edited!r})
        """
        write(shadow.root, {"hook/sitecustomize.py": hook})
        paths = [os.path.join(shadow.root, "hook"), env.get("PYTHONPATH")]
        env["PYTHONPATH"] = os.pathsep.join(filter(None, paths))

    def start():
        command = shadow.command([sys.executable, *map(str, argv)])
        return subprocess.run(
            command, cwd=shadow.cwd, env=env, capture_output=True, text=True, timeout=120
        )

    done = confine.call_confined(start, shadow.root, access) if confined else start()
    assert done.returncode == 0, done.stderr
    return done.stdout
