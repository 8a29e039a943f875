"""Saved runs: one folder each under `.gradsleuth/`, with the traces and a manifest."""

import contextlib
import json
import os
import re
import secrets
import tempfile
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import msgspec

from gradsleuth.analysis.folder import Traces
from gradsleuth.analysis.run import Run
from gradsleuth.findings import Hypothesis, Item, Ruling
from gradsleuth.judge.apply import judge
from gradsleuth.judge.config import Config
from gradsleuth.judge.result import Result
from gradsleuth.messages.errors import UsageError
from gradsleuth.messages.phrases import count, listed
from gradsleuth.store import disk
from gradsleuth.store.checkout import Checkout
from gradsleuth.store.shared_folder import latest_job
from gradsleuth.trace.base import FORMAT
from gradsleuth.trace.masking import masked_command
from gradsleuth.trace.settings import Scalar, Settings

HOME = ".gradsleuth"
# A run that never ended is taken for dead after this long a silence. Jobs can stall for days.
ABANDONED_AFTER_S = 7 * 24 * 3600
_MANIFEST = "run.json"
_DIAGNOSIS = "diagnosis.json"
_OUR_NAME = re.compile(r"\d{8}-\d{6}-[0-9a-f]{4}")


class Manifest(msgspec.Struct, frozen=True, kw_only=True):
    format: int = FORMAT
    command: tuple[str, ...] = ()
    root: str = ""
    started: float = 0.0
    # None until the command has ended, and for ever if our own process died first.
    status: int | None = None
    problems: tuple[str, ...] = ()
    # Says why the traces end before the run did.
    unsaved: str = ""
    # What a throwaway execution was kept from publishing.
    held_back: tuple[str, ...] = ()
    # None outside a git repository. Runs of the first release have neither this nor the settings.
    checkout: Checkout | None = None
    settings: dict[str, Scalar] = msgspec.field(default_factory=dict)


class Diagnosis(msgspec.Struct, frozen=True, kw_only=True):
    """What `diagnose` adds to the traces of its first execution."""

    rulings: tuple[Ruling, ...] = ()
    checklist: tuple[Item, ...] = ()
    problems: tuple[str, ...] = ()
    hypotheses: tuple[Hypothesis, ...] | None = None


def new_folder() -> Path:
    """A folder for a new run: in the working directory, or failing that a temporary one."""
    name = f"{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(2)}"
    try:
        (folder := Path(HOME, name)).mkdir(parents=True)
        # Writing it again on a full disk would leave it empty.
        if not (ignore := Path(HOME, ".gitignore")).exists() or not ignore.stat().st_size:
            ignore.write_text("*\n")
        # A run that the user has named or renamed is theirs to remove.
        disk.prune([run for run in saved_runs() if _OUR_NAME.fullmatch(run.name)], _may_be_running)
        return folder.resolve()
    except OSError:
        return spare_folder()


def spare_folder() -> Path:
    return Path(tempfile.mkdtemp(prefix=f"gradsleuth-{time.strftime('%Y%m%d-%H%M%S')}-"))


def saved_runs(home: str = HOME) -> list[Path]:
    """Oldest first."""
    folders = [manifest.parent for manifest in Path(home).glob(f"*/{_MANIFEST}")]
    return sorted(folders, key=lambda folder: (_started(folder), folder.name))


def _started(folder: Path) -> float:
    try:
        return read_manifest(folder).started
    except UsageError:
        return disk.last_written(folder)


def _may_be_running(folder: Path) -> bool:
    """Its process may be on another machine that shares the folder, so only its files can tell."""
    with contextlib.suppress(UsageError):
        if read_manifest(folder).status is not None:
            return False
    return time.time() - disk.last_written(folder) < ABANDONED_AFTER_S


def find_run(name: str | None) -> Path:
    """A saved run by its name or its path; or the latest, here or in the folder that is named."""
    if name is None:
        if not (runs := saved_runs()):
            raise UsageError(
                f"there is no saved run in {HOME}: start with `gradsleuth run train.py`"
            )
        return runs[-1]
    for folder in (Path(HOME, name), Path(name), latest_job(Path(name))):
        if folder is not None and (folder / _MANIFEST).is_file():
            return folder
    if runs := saved_runs(name) or saved_runs(str(Path(name, HOME))):
        return runs[-1]
    raise UsageError(f"there is no saved run named {name}")


def settings_of(runs: Sequence[Run]) -> dict[str, Scalar]:
    """Those of the first process that trained."""
    records = [record for run in runs for record in run.all(Settings)]
    return {setting.name: setting.value for record in records[:1] for setting in record.values}


def write_manifest(folder: Path, manifest: Manifest) -> None:
    """A full disk costs the manifest, and not the run."""
    command = masked_command(os.fsencode(w).decode(errors="replace") for w in manifest.command)
    root = os.fsencode(manifest.root).decode(errors="replace")
    readable = msgspec.structs.replace(manifest, command=command, root=root)
    # Of the nodes that share a folder, one that failed speaks for the job.
    with contextlib.suppress(UsageError):
        readable = msgspec.structs.replace(
            readable, status=read_manifest(folder).status or manifest.status
        )
    draft = folder / f"{_MANIFEST}.{secrets.token_hex(4)}"
    with contextlib.suppress(OSError):
        draft.write_bytes(msgspec.json.encode(readable))
        draft.replace(folder / _MANIFEST)
    with contextlib.suppress(OSError):
        draft.unlink()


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


def write_diagnosis(folder: Path, diagnosis: Diagnosis) -> None:
    # The standard library's JSON keeps a NaN, which is often the figure before a remedy.
    with contextlib.suppress(OSError):
        (folder / _DIAGNOSIS).write_text(json.dumps(msgspec.to_builtins(diagnosis)))


def _read_diagnosis(folder: Path) -> Diagnosis | None:
    path = folder / _DIAGNOSIS
    try:
        return msgspec.convert(json.loads(path.read_bytes()), Diagnosis)
    except FileNotFoundError:
        return None
    except (OSError, ValueError, msgspec.ValidationError, RecursionError) as error:
        raise UsageError(f"cannot read {path}: {error}") from None


def result_of(
    traces: Traces, manifest: Manifest, config: Config, diagnosis: Diagnosis | None = None
) -> Result:
    diagnosis = diagnosis or Diagnosis()
    traces.read()
    runs = traces.runs()
    for run in runs:
        run.status = manifest.status
    result = judge(runs, config, rulings=diagnosis.rulings, hypotheses=diagnosis.hypotheses or ())
    # That no weight moved needs no remark of its own once a finding has said why.
    unexplained = () if result.findings else manifest.problems
    return replace(
        result,
        command=manifest.command,
        status=manifest.status,
        root=manifest.root,
        held_back=manifest.held_back,
        problems=(
            *unexplained,
            *filter(None, [manifest.unsaved]),
            *traces.damage.values(),
            *result.problems,
            *diagnosis.problems,
        ),
        checklist=diagnosis.checklist,
        hypotheses=diagnosis.hypotheses,
    )


def load_result(folder: Path, config: Config) -> Result:
    traces, manifest = Traces(folder), read_manifest(folder)
    result = result_of(traces, manifest, config, _read_diagnosis(folder))
    return replace(result, problems=(*result.problems, *_gaps(folder, traces, manifest, result)))


def is_lost(folder: Path, result: Result) -> bool:
    """Whether a run has ended with nothing to show, and not because it had no training."""
    manifest = read_manifest(folder)
    return not (result.steps or result.findings or manifest.problems or manifest.status is None)


def _gaps(folder: Path, traces: Traces, manifest: Manifest, result: Result) -> Iterator[str]:
    """What is missing from the saved files, each as a sentence."""
    if manifest.status is None and not (
        result.runs and all(r.progress.ending for r in result.runs)
    ):
        silence = max(time.time() - disk.last_written(folder), 0)
        yield (
            "This run has not ended: it is still going, or was killed along with gradsleuth. "
            f"It last wrote {count(round(silence), 'second')} ago."
        )
    elif manifest.problems or manifest.unsaved:
        return
    elif not result.runs:
        yield f"{folder} holds no trace: it has been removed, or was not copied with the rest."
    elif cut := traces.cut():
        yield f"{listed(map(str, cut))} is cut short, so this is only what came before the cut."
    elif manifest.status == 0 and not traces.damage and not result.ending:
        yield "The trace ends before the run did: it was cut, or the script left by `os._exit`."
