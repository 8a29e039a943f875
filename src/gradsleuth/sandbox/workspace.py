"""The temporary folder of one command, which holds the shadows of all its executions."""

import itertools
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Self

from gradsleuth.sandbox import janitor, programs, shadow, start
from gradsleuth.sandbox.access import Access
from gradsleuth.sandbox.environment import TEMPORARY, environment
from gradsleuth.sandbox.mirror import Mirror
from gradsleuth.sandbox.shadow import Edits, Shadow
from gradsleuth.trace.plan import FOLDER_VARIABLE

# Set to 0, it makes us use a mirror where an overlay could be had.
OVERLAY_VARIABLE = "GRADSLEUTH_OVERLAY"
# A socket's path holds 103 bytes, of which multiprocessing and torch add up to 36.
_MAX_FOLDER_BYTES = 56


class Workspace:
    def __init__(self, cwd: str) -> None:
        self.cwd = os.path.realpath(cwd)
        self.folder = self._short = os.path.realpath(tempfile.mkdtemp(prefix="gradsleuth-"))
        self.downloads = Mirror(os.path.join(self.folder, "downloads"))
        os.mkdir(self.downloads.root)
        os.mkdir(self.downloads.image)
        self._numbers = itertools.count()
        self._programs = Path(self.folder, "bin")
        if os.name == "posix" and len(os.fsencode(self.folder)) > _MAX_FOLDER_BYTES:
            self._link_shortly()
        self._janitor = subprocess.Popen(
            [sys.executable, "-P", "-m", janitor.__name__, self.folder, *self._links],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )

    def _link_shortly(self) -> None:
        link = os.path.join(os.path.realpath("/tmp"), os.path.basename(self.folder))
        if os.access("/tmp", os.W_OK):
            os.symlink(self.folder, link)
            self._short = link

    @property
    def _links(self) -> list[str]:
        return [self._short] if self._short != self.folder else []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._janitor.communicate()

    def stand_in_for(self, names: Iterable[str]) -> None:
        """Put `programs.py` in front of those of these programs that are installed."""
        for name in names if os.name == "posix" else ():
            if program := shutil.which(name):
                self._programs.mkdir(exist_ok=True)
                python = shlex.join([sys.executable, "-I", "-S", programs.__file__])
                line = f'exec {python} "${FOLDER_VARIABLE}" {shlex.quote(program)} "$@"'
                (self._programs / name).write_bytes(os.fsencode(f"#!/bin/sh\n{line}\n"))
                (self._programs / name).chmod(0o755)

    def new_folder(self) -> str:
        os.mkdir(folder := os.path.join(self.folder, str(next(self._numbers))))
        return folder

    def new_shadow(
        self, argv: Sequence[str] = (), *, overlaid: bool, edits: Edits | None = None
    ) -> Shadow:
        folder, downloads = self.new_folder(), self.downloads.root
        return shadow.create(
            folder, self.cwd, argv, overlaid=overlaid, edits=edits, downloads=downloads
        )

    def environment(self, place: Shadow, access: Access, base: Mapping[str, str]) -> dict[str, str]:
        env = environment(place, access, base) | {janitor.MARK: self.folder}
        if self._programs.exists():
            env["PATH"] = os.pathsep.join([str(self._programs), env.get("PATH", os.defpath)])
        if not place.overlaid:
            env |= dict.fromkeys(TEMPORARY, place.tmp.replace(self.folder, self._short, 1))
        return env

    def why_no_overlay(self, *, confined: bool) -> str | None:
        """Found by trying, since it depends on the kernel, its policy and each file system."""
        if sys.platform != "linux":
            return "only Linux has mount namespaces"
        if os.environ.get(OVERLAY_VARIABLE) == "0":
            return f"{OVERLAY_VARIABLE} is 0"
        if os.path.exists(os.environ.get("CUDA_MPS_PIPE_DIRECTORY", "/tmp/nvidia-mps")):
            return "CUDA's multi-process service shares memory through /dev/shm"
        with self.new_shadow(overlaid=True) as trial:
            if not start.cold(start.Start((), {}, trial, Access(), confined)).wait():
                return None
            words = (trial.run / name for name in (start.UNSTARTED, "stderr"))
            return next(path for path in words if path.exists()).read_text(errors="replace")
