"""`gradsleuth compare`, as a user runs it."""

import difflib
import io
import sys

import pytest
from compare.auditing import TENSORS, commit, edited, git
from launching import finish, sleuth, start
from reporting import validated
from sandboxed import state, write

from gradsleuth.cli import main

TRAINS = edited(TENSORS, "range(3)", "range(12)", "2.0 * rng", "1.0 * rng")
SLOW = edited(TRAINS, "lr=0.01", "lr=0.00001")
FLAGS = ("--allow-unconfined", "--budget", "900")


def diff(old, new):
    lines = (text.splitlines(keepends=True) for text in (old, new))
    return "".join(difflib.unified_diff(*lines, "a/train.py", "b/train.py"))


def compared(folder, *arguments):
    done = sleuth(folder, "compare", *FLAGS, *arguments)
    return done, validated(folder / "report.json")["comparison"]


def patched(folder, old, new, *options):
    write(folder, {"train.py": old, "idea.diff": diff(old, new)})
    return compared(folder, *options, "--patch", "idea.diff", "train.py")


def test_the_commit_and_the_line_that_broke_it_are_named_and_nothing_is_touched(tmp_path):
    git(folder := tmp_path, "init", "-q")
    reads = 'open("data.txt").close()\n'
    first = commit(folder, {"train.py": reads + TRAINS})
    bad = commit(folder, {"train.py": reads + SLOW + "print('done')\n"})
    commit(folder, {"train.py": "import os\n" + reads + SLOW + "print('done')\n"})
    write(folder, {"data.txt": "untracked"})
    old = state(folder / ".git"), (folder / "train.py").read_text()

    done, found = compared(
        folder, "--fail-on", "worse", "--html", "a.html", "--rev", first, "train.py"
    )

    assert (done.status, found["verdict"], found["measure"]) == (1, "worse", "held-out error rate")
    culprit = found["culprit"]
    assert (culprit["file"], culprit["line"], culprit["commit"]) == ("train.py", 18, bad)
    assert culprit["reverted"] < 0.2 < found["after"]
    assert (found["divergence"]["what"], found["divergence"]["line"]) == ("learning rate", 18)
    assert f"train.py:18, in commit {bad[:10]}" in done.stdout
    assert "a &lt;b&gt;change" in (folder / "a.html").read_text()
    assert old == (state(folder / ".git"), (folder / "train.py").read_text())


@pytest.mark.slow
def test_a_gain_is_better_unless_it_comes_with_a_cheat(tmp_path):
    done, found = patched(tmp_path, SLOW, TRAINS, "--fail-on", "worse")
    assert (done.status, found["verdict"], found["culprit"]) == (0, "better", None)
    cheat = edited(TRAINS, "X[order[:280]], y[order[:280]]", "X, y")
    done, found = patched(tmp_path, SLOW, cheat, "--fail-on", "worse")
    assert (done.status, found["verdict"]) == (2, "not-comparable")
    assert "trains on all the 120 rows" in done.stdout


@pytest.mark.slow
def test_a_comment_is_bit_identical_and_a_late_change_is_dated(tmp_path):
    done, found = patched(tmp_path, TRAINS, TRAINS + "# nothing\n")
    assert (found["verdict"], found["divergence"]) == ("same", None)
    assert "bit-identical" in done.stdout
    late = edited(
        TRAINS,
        "    acc =",
        "    optimizer.param_groups[0]['lr'] *= 1 - 0.1 * (epoch == 4)\n    acc =",
    )
    _, found = patched(tmp_path, TRAINS, late, "--seeds", "3")
    assert (found["divergence"]["step"], found["divergence"]["what"]) == (21, "learning rate")
    assert (found["verdict"], len(found["measures"][0]["after"])) == ("same", 3)


@pytest.mark.slow
def test_a_fault_of_the_evaluation_is_worse_by_the_scripts_own_figure(tmp_path):
    done, found = patched(tmp_path, TRAINS, edited(TRAINS, "argmax(1)", "argmax(1, keepdim=True)"))
    assert (done.status, found["verdict"], found["culprit"]["line"]) == (0, "worse", 22)
    assert found["measure"] == "the script's own val_acc"


@pytest.mark.slow
def test_an_argument_is_the_culprit_and_a_crash_is_named(tmp_path):
    options = "import sys\n" + edited(
        TRAINS, "lr=0.01", "lr=0.01 / (1 + 999 * ('--slow' in sys.argv))"
    )
    write(tmp_path, {"train.py": options})
    _, found = compared(tmp_path, "--args", "--slow", "train.py")
    assert (found["verdict"], found["culprit"]["change"]) == ("worse", "--slow")
    done, found = patched(tmp_path, TRAINS, TRAINS + "1 / 0\n", "--fail-on", "worse")
    assert (done.status, found["crashed"]) == (2, ["after"])
    assert "after side crashed after 48 steps, with ZeroDivisionError" in done.stdout


@pytest.mark.slow
def test_a_script_that_does_not_repeat_and_one_that_resumes_are_told(tmp_path):
    chancy = edited(TRAINS, "torch.manual_seed(0)", "torch.manual_seed(__import__('os').getpid())")
    loads = (
        "torch.save(model.state_dict(), 'last.pt')\nmodel.load_state_dict(torch.load('last.pt'))\n"
    )
    chancy = edited(chancy, "optimizer =", loads + "optimizer =")
    _, found = patched(tmp_path, chancy, chancy + "# nothing\n", "--seeds", "1")
    assert (found["chance"]["what"], found["chance"]["line"]) == ("seed", 7)
    assert "train.py:17" in found["notes"][0]


@pytest.mark.slow
def test_two_saved_runs(tmp_path):
    for name, text in (("good", TRAINS), ("bad", SLOW)):
        write(tmp_path, {"train.py": text})
        finish(start(tmp_path, "-m", "gradsleuth", "run", "--run-dir", name, "train.py"))
    _, found = compared(tmp_path, "--runs", "good", "bad")
    assert (found["verdict"], found["divergence"]["what"]) == ("worse", "learning rate")
    _, found = compared(tmp_path, "--runs", "good", "good")
    assert (found["verdict"], found["divergence"]) == ("same", None)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("--rev v1 train.py", "is not a git repository"),
        ("--patch none.diff train.py", "cannot read the patch none.diff: No such file"),
        ("--patch stale.diff train.py", "the diff does not apply"),
        ("--patch - train.py", "the patch is empty"),
        ("--args 'a train.py", "--args cannot be split as a shell would"),
        ("--args --fast", "name a script too"),
        ("--runs a b", "there is no saved run named a"),
        ("--runs a b train.py", "--runs executes nothing"),
    ],
)
def test_bad_input_is_named(tmp_path, monkeypatch, capsys, arguments, cause):
    write(tmp_path, {"train.py": "x = 1\n", "stale.diff": diff("x = 2\n", "x = 3\n")})
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("GIT_CEILING_DIRECTORIES", str(tmp_path.parent))
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO()))
    assert main(["compare", *arguments.split()]) == 2
    assert cause in capsys.readouterr().err


def test_an_unknown_revision_is_named(tmp_path, monkeypatch, capsys):
    git(tmp_path, "init", "-q")
    commit(tmp_path, {"train.py": "x = 1\n"})
    monkeypatch.chdir(tmp_path)
    assert main(["compare", "--rev", "v9", "train.py"]) == 2
    assert "revision v9: this repository has no commit, branch or tag" in capsys.readouterr().err
