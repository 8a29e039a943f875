"""Saved runs: one folder each under `.gradsleuth/`, with the traces and a manifest."""

import contextlib
import os
import secrets
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import msgspec

from gradsleuth.analysis.folder import Traces
from gradsleuth.config import Config
from gradsleuth.errors import UsageError
from gradsleuth.judge import judge
from gradsleuth.result import Result
from gradsleuth.trace.base import FORMAT

HOME = ".gradsleuth"
_MANIFEST = "run.json"


class Manifest(msgspec.Struct, frozen=True, kw_only=True):
    format: int = FORMAT
    command: tuple[str, ...] = ()
    root: str = ""
    started: float = 0.0
    # None until the command has ended, and for ever if our own process died first.
    status: int | None = None
    problems: tuple[str, ...] = ()


def new_folder() -> Path:
    """A folder for a new run: in the working directory, or failing that a temporary one."""
    name = f"{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(2)}"
    try:
        (folder := Path(HOME, name)).mkdir(parents=True)
        Path(HOME, ".gitignore").write_text("*\n")
        return folder.resolve()
    except OSError:
        return Path(tempfile.mkdtemp(prefix=f"gradsleuth-{name}-"))


def saved_runs() -> list[Path]:
    """Oldest first."""
    folders = [manifest.parent for manifest in Path(HOME).glob(f"*/{_MANIFEST}")]
    return sorted(folders, key=lambda folder: (folder.name[:15], folder.stat().st_mtime))


def find_run(name: str | None) -> Path:
    """A saved run by its name or its path; the latest with neither."""
    if name is None:
        if not (runs := saved_runs()):
            raise UsageError(
                f"there is no saved run in {HOME}: start with `gradsleuth run train.py`"
            )
        return runs[-1]
    for folder in (Path(HOME, name), Path(name)):
        if (folder / _MANIFEST).is_file():
            return folder
    raise UsageError(f"there is no saved run named {name}")


def write_manifest(folder: Path, manifest: Manifest) -> None:
    """A full disk costs the manifest, and not the run."""
    command = tuple(os.fsencode(part).decode(errors="replace") for part in manifest.command)
    root = os.fsencode(manifest.root).decode(errors="replace")
    readable = msgspec.structs.replace(manifest, command=command, root=root)
    draft = folder / f"{_MANIFEST}.{secrets.token_hex(4)}"
    with contextlib.suppress(OSError):
        draft.write_bytes(msgspec.json.encode(readable))
        draft.replace(folder / _MANIFEST)


def read_manifest(folder: Path) -> Manifest:
    path = folder / _MANIFEST
    try:
        manifest = msgspec.json.decode(path.read_bytes(), type=Manifest)
    except (OSError, msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise UsageError(f"cannot read {path}: {error}") from None
    if manifest.format > FORMAT:
        raise UsageError(
            f"{folder} has format {manifest.format}, and this gradsleuth reads up to {FORMAT}: "
            "upgrade gradsleuth to open it"
        )
    return manifest


def result_of(traces: Traces, manifest: Manifest, config: Config) -> Result:
    traces.read()
    runs = traces.runs()
    for run in runs:
        run.status = manifest.status
    result = judge(runs, config)
    # That no weight moved needs no remark of its own once a finding has said why.
    unexplained = () if result.findings else manifest.problems
    return replace(
        result,
        command=manifest.command,
        status=manifest.status,
        root=manifest.root,
        problems=(*unexplained, *traces.damage.values(), *result.problems),
    )


def load_result(folder: Path, config: Config) -> Result:
    return result_of(Traces(folder), read_manifest(folder), config)
