"""Run a script in a shadow of each kind."""

import dataclasses
import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

from gradsleuth.launch.target import watched_environment
from gradsleuth.sandbox import start
from gradsleuth.sandbox.access import Access
from gradsleuth.sandbox.workspace import Workspace
from gradsleuth.trace.plan import Plan, write_plan

# On Linux these tests fail where the kernel refuses, unless that was declared to be expected.
needs_kernel = pytest.mark.skipif(
    sys.platform != "linux" or "GRADSLEUTH_TEST_UNCONFINED" in os.environ,
    reason="needs Landlock, seccomp and mount namespaces",
)
OVERLAYS = [pytest.param(kind, marks=needs_kernel) for kind in ("overlay", "user overlay")]
CONFINED = [*OVERLAYS, pytest.param("mirror", marks=needs_kernel)]
every_kind = pytest.mark.parametrize("kind", [*CONFINED, "bare mirror"])
# Root takes another way into an overlay than other users do. This makes it one of those.
AS_USER = ["unshare", "--map-user=1000", "--map-group=1000"] * (
    sys.platform == "linux" and os.geteuid() == 0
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


class Sandboxed(Workspace):
    """A workspace whose shadows are all of one kind."""

    def __init__(self, cwd, kind):
        super().__init__(str(cwd))
        self.kind = kind

    def run(self, *argv, edits=None, patched=True, access=None, env=None):
        """Return the standard output of `python *argv`, which must succeed."""
        command, access = [sys.executable, *map(str, argv)], access or Access()
        overlaid = "overlay" in self.kind
        shadow = self.shadow = self.new_shadow(command, overlaid=overlaid, edits=edits)
        env = self.environment(shadow, access, {**os.environ, **(env or {})})
        command = tuple(shadow.command(command))
        begin = start.Start(command, env, shadow, access, confined=self.kind != "bare mirror")
        if patched:
            plan = Plan(preludes=("gradsleuth.sandbox.inside:prelude",), sandbox=begin.sandbox)
            write_plan(shadow.run, plan)
            begin = dataclasses.replace(begin, env=watched_environment(shadow.run, env))
        prefix = AS_USER if self.kind == "user overlay" else []
        program = [*prefix, sys.executable, "-m", start.__name__, begin.save()]
        done = subprocess.run(program, capture_output=True, text=True, timeout=200)
        assert done.returncode == 0, done.stderr + str(shadow.notes(start.UNSTARTED))
        assert shadow.notes("failed") == []
        return done.stdout


def run(cwd, kind, *argv, **how):
    with Sandboxed(cwd, kind) as workspace:
        return workspace.run(*argv, **how)
