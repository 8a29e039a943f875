import os
import shutil
import subprocess
import time
from pathlib import Path

import pytest
from msgspec.structs import replace
from reporting import SECRET, STEPS

from gradsleuth.store import disk, saved
from gradsleuth.store.checkout import Checkout, checkout_of
from gradsleuth.trace.file import Reader, Writer
from gradsleuth.trace.process import Progress

DAY = 24 * 3600


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def save(status=0, size=0):
    folder = saved.new_folder()
    saved.write_manifest(folder, saved.Manifest(started=time.time(), status=status))
    (folder / "bulk").write_bytes(bytes(size))
    return folder


def test_only_the_latest_runs_are_kept():
    folders = [save() for _ in range(disk.MAX_RUNS + 5)]
    assert [run.name for run in saved.saved_runs()] == [run.name for run in folders[5:]]
    assert saved.find_run(None).name == folders[-1].name


def test_large_runs_go_sooner_but_never_the_last(monkeypatch):
    monkeypatch.setattr(disk, "MAX_BYTES", 25_000)
    folders = [save(size=10_000) for _ in range(4)]
    assert [folder.exists() for folder in folders] == [False, True, True, True]
    huge, _ = save(size=30_000), save()
    assert huge.exists() and not any(folder.exists() for folder in folders)


def test_what_is_running_or_the_users_own_is_never_removed(tmp_path):
    running, abandoned = save(status=None), save(status=None)
    for file in abandoned.iterdir():
        os.utime(file, (0, time.time() - 8 * DAY))
    renamed = save().rename(Path(saved.HOME, "baseline"))
    link = save()
    link.rename(tmp_path / "elsewhere")
    link.symlink_to(tmp_path / "elsewhere")
    for _ in range(disk.MAX_RUNS + 1):
        save()
    assert all((f / "bulk").exists() for f in (running, renamed, tmp_path / "elsewhere"))
    assert not abandoned.exists()


def test_list(crashed, report, tmp_path):
    assert report(tmp_path, "--list")[:2] == (0, "There is no saved run in .gradsleuth.\n")
    shutil.copytree(crashed.folder / saved.HOME, saved.HOME)
    (first,), running, damaged = saved.saved_runs(), save(status=None), save()
    (damaged / "run.json").write_text("{")
    os.utime(damaged / "run.json", (0, time.time() + 1))
    status, out, _ = report(tmp_path, "--list")
    _, *rows = out.splitlines()
    assert status == 0
    assert [row.split()[0] for row in rows] == [damaged.name, running.name, first.name]
    assert "unreadable" in rows[0] and "unfinished" in rows[1]
    assert f" {STEPS} " in rows[2] and "1 error" in rows[2] and "100% é.py" in rows[2]
    assert " train loss " in rows[2] or " val " in rows[2]
    assert "--token=***" in rows[2] and SECRET not in (first / "run.json").read_text()
    assert "double-softmax" in report(tmp_path, first.name)[1]


def test_a_run_knows_its_commit_and_whether_the_tree_had_changed(tmp_path):
    def git(*words):
        command = ["git", "-c", "user.name=a", "-c", "user.email=a@example.org", *words]
        return subprocess.run(command, check=True, capture_output=True, text=True).stdout.strip()

    git("init")
    assert checkout_of(".") is None
    Path("train.py").write_text("a = 1")
    git("add", ".")
    git("commit", "-m", "First")
    Path("untracked.pt").touch()
    os.utime("train.py", (0, 0))
    index, commit = Path(".git/index").read_bytes(), git("rev-parse", "HEAD")
    assert checkout_of(".") == Checkout(commit, changed=False)
    Path("train.py").write_text("a = 2")
    assert checkout_of(".") == Checkout(commit, changed=True)
    assert Path(".git/index").read_bytes() == index


@pytest.fixture
def trace(crashed):
    """The trace of a copy of a saved run."""
    shutil.copytree(crashed.folder / saved.HOME, saved.HOME)
    [path] = saved.saved_runs()[0].glob("*.trace")
    return path


@pytest.mark.parametrize(("size", "said"), [(None, "holds no trace"), (0, "cut"), (25, "cut")])
def test_a_trace_with_nothing_left_is_an_error(size, said, trace, report, tmp_path):
    trace.unlink() if size is None else os.truncate(trace, size)
    status, out, err = report(tmp_path)
    assert (status, out) == (2, "")
    assert "there is nothing to report" in err and said in err


def test_a_trace_that_is_cut_says_so(trace, report, tmp_path):
    assert "cut short" not in report(tmp_path)[1]
    os.truncate(trace, trace.stat().st_size - 3)
    status, out, _ = report(tmp_path)
    assert status == 0 and "double-softmax" in out and f"{trace.name} is cut short" in out


def test_a_run_that_goes_on_is_not_called_cut_off(trace, report, tmp_path):
    records = list(Reader(trace).read())
    trace.unlink()
    Writer(trace).write(replace(r, ending="") if isinstance(r, Progress) else r for r in records)
    (trace.parent / "run.json").unlink()
    saved.write_manifest(trace.parent, saved.Manifest(command=("train.py",)))
    status, out, _ = report(tmp_path)
    assert status == 0 and "has not ended" in out and f"in {STEPS} steps so far." in out
    assert "cut off" not in out and "cut short" not in out
    trace.unlink()
    assert "has not ended" in report(tmp_path)[1]


def test_another_projects_folder_stands_for_its_latest_run(tmp_path, monkeypatch):
    latest = [save(), save()][-1].resolve()
    monkeypatch.chdir(tmp_path.parent)
    assert saved.find_run(str(tmp_path)) == saved.find_run(str(tmp_path / saved.HOME)) == latest
