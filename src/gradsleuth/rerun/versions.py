"""The user's files as a diff or a git revision would have them, as edits for an execution.

Git does the work in a folder of ours, or only reads: files, index and stash stay as they are.
"""

import os
import shutil
import subprocess
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from gradsleuth.messages.errors import UsageError
from gradsleuth.sandbox.mirror import is_within

_NO_FILE, _LINK, _SUBMODULE = b"000000", b"120000", b"160000"
_PREFIXED = (b"diff --git a/", b"--- a/", b"+++ b/", b'--- "a/', b'+++ "b/')


def _git(
    folder: str, *words: str, data: bytes = b"", env: Mapping[str, str] | None = None
) -> bytes:
    try:
        done = subprocess.run(["git", *words], cwd=folder, input=data, env=env, capture_output=True)
    except OSError as error:
        raise UsageError(f"cannot run git: {error.strerror}") from None
    if done.returncode:
        raise UsageError(" ".join(done.stderr.decode(errors="replace").split()))
    return done.stdout


def edits_of_diff(diff: bytes, root: str) -> dict[str, bytes | None]:
    """The paths of a unified diff count from `root`, with or without `a/` and `b/`."""
    root = os.path.realpath(root)
    with tempfile.TemporaryDirectory() as scratch:
        # No repository around the scratch folder, and no setting of the user's, may have a say.
        env = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
        env |= {"GIT_DIR": os.devnull, "GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}
        prefixed = any(line.startswith(_PREFIXED) for line in diff.splitlines())
        options = ["apply", f"-p{int(prefixed)}", "--whitespace=nowarn", "--ignore-whitespace"]
        try:
            # A rename is listed by its new name alone, so it is listed in reverse too.
            rows = b"".join(
                _git(scratch, *options, *way, "--numstat", "-z", data=diff, env=env)
                for way in ([], ["--reverse"])
            )
            names = {os.fsdecode(row.split(b"\t", 2)[2]) for row in rows.split(b"\0") if row}
            for name in names:
                if not is_within(os.path.normpath(os.path.join(root, name)), root):
                    raise UsageError(f"{name} is outside {root}")
                if os.path.isfile(source := os.path.join(root, name)):
                    Path(scratch, name).parent.mkdir(parents=True, exist_ok=True)
                    shutil.copy(source, os.path.join(scratch, name))
            _git(scratch, *options, data=diff, env=env)
        except (UsageError, OSError) as error:
            raise UsageError(f"the diff does not apply: {error}") from None
        results = {os.path.join(root, name): Path(scratch, name) for name in sorted(names)}
        return {path: new.read_bytes() if new.is_file() else None for path, new in results.items()}


@dataclass(frozen=True)
class Commit:
    hash: str
    subject: str


def _top(root: str) -> str:
    try:
        return os.path.realpath(os.fsdecode(_git(root, "rev-parse", "--show-toplevel")[:-1]))
    except UsageError as error:
        if "not a git repository" in str(error).lower():
            raise UsageError(f"{root} is not a git repository, nor inside one") from None
        raise


def _commit(top: str, revision: str) -> str:
    try:
        named = _git(top, "rev-parse", "--verify", "--end-of-options", f"{revision}^{{commit}}")
    except UsageError:
        raise UsageError("this repository has no commit, branch or tag of that name") from None
    return named.decode().strip()


def commits_since(revision: str, root: str) -> list[Commit]:
    """Up to HEAD, oldest first. A merge stands for all that it brought in."""
    top = _top(root)
    options = ("--first-parent", "--reverse", "--format=%H %s")
    rows = _git(top, "rev-list", *options, f"{_commit(top, revision)}..HEAD", "--")
    found = (row.partition(" ") for row in rows.decode(errors="replace").split("\n"))
    return [Commit(name, subject) for name, _, subject in found if name not in ("", "commit")]


def edits_of_revision(revision: str, root: str) -> dict[str, bytes | None]:
    """Files that git does not track, such as data, are left as they are."""
    try:
        commit = _commit(top := _top(root), revision)
        # Unlike `git diff`, this does not refresh the index.
        fields = _git(top, "diff-index", "-z", "--ignore-submodules=dirty", commit).split(b"\0")
        edits: dict[str, bytes | None] = {}
        for facts, name in zip(fields[::2], map(os.fsdecode, fields[1::2]), strict=False):
            mode, now, blob, *_ = facts[1:].split()
            path = os.path.join(top, name)
            if mode == _NO_FILE and now != _SUBMODULE:
                edits[path] = None
            elif (
                mode == _LINK
                and os.path.islink(path)
                and (_git(top, "cat-file", "blob", blob.decode()) == os.fsencode(os.readlink(path)))
            ):
                continue
            elif {mode, now} & {_LINK, _SUBMODULE}:
                raise UsageError(f"{name} is a link or a submodule, and has changed since")
            else:
                old = _git(top, "cat-file", "--filters", f"--path={name}", blob.decode())
                if not (os.path.isfile(path) and Path(path).read_bytes() == old):
                    edits[path] = old
    except UsageError as error:
        raise UsageError(f"cannot use the revision {revision}: {error}") from None
    return edits
