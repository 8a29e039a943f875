"""Replies and diffs as models write them, and commands that give none."""

import difflib
import sys
import threading
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from reporting import result_with
from sandboxed import write

from gradsleuth.ask.command import NoReply, reply_to, words_of
from gradsleuth.ask.hunks import Unusable, applied, pieces_of
from gradsleuth.ask.patches import changes_a_setting, patch_of, spans_of
from gradsleuth.ask.replies import proposals_in
from gradsleuth.diagnose.changes import edited_files
from gradsleuth.messages.errors import UsageError

SOURCE = """\
import torch


def train(x):
    for step in range(10):
        # The rows come first.
        a = x.softmax(0)  # weights

        step_once(a)
    a = x.softmax(0)
    return a
"""
MENDED = SOURCE.replace("x.softmax(0)  # weights", "x.softmax(1)")
HEAD = "--- a/train.py\n+++ b/train.py\n"
CHANGE = "-        a = x.softmax(0)\n+        a = x.softmax(1)\n"
LOOP = "    for step in range(10):\n"


@pytest.fixture
def patch(tmp_path):
    write(tmp_path, {"project/train.py": SOURCE, "project/.env": "A=1\n", "outside.py": "a = 1\n"})
    return lambda diff: patch_of(diff, replace(result_with(), root=str(tmp_path / "project")))


@pytest.mark.parametrize(
    "diff",
    [
        f"{HEAD}@@ -90,1 +3,77 @@\n {LOOP}{CHANGE}",
        f"--- train.py\n+++ train.py\n@@ ... @@\n{LOOP}{CHANGE}",
        f"diff --git a/train.py b/train.py\nindex 12ab..34cd 100644\n{HEAD}@@ -6 +6 @@\n{CHANGE}",
        f"{HEAD}- a = x.softmax( 0 )\n+ a = x.softmax(1)\n  step_once(a)\n",
        f"{HEAD}@@\n-7 10x |         a = x.softmax(0)\n  |   = a: (4,)\n"
        "+7 10x |         a = x.softmax(1)\n 9 10x |         step_once(a)\n",
    ],
    ids=["wrong numbers", "no prefixes", "no context", "no indentation", "the brief's gutter"],
)
def test_a_sloppy_diff_makes_the_same_edit(patch, diff):
    made = patch(diff)
    assert list(made.texts.values()) == [MENDED]
    assert [span.line for span in spans_of(made)] == [7]
    assert not changes_a_setting(made)


def test_a_file_keeps_its_mark_its_line_ends_and_its_tabs(patch, tmp_path):
    def saved(text):
        return text.replace("    ", "\t").replace("\n", "\r\n").encode("utf-8-sig")

    (path := tmp_path / "project" / "train.py").write_bytes(saved(SOURCE))
    assert edited_files(patch(f"{HEAD}@@\n {LOOP}{CHANGE}")) == {str(path): saved(MENDED)}


def test_an_insertion_is_on_the_line_before_it_and_an_import_comes_last(patch):
    made = patch(
        f"{HEAD}@@\n import torch\n+import os\n@@\n         step_once(a)\n+        os.sync()\n"
    )
    assert [span.line for span in spans_of(made)] == [9, 1]


def test_a_number_that_is_no_axis_is_a_setting(patch):
    assert changes_a_setting(patch(f"{HEAD}@@\n-{LOOP}+{LOOP.replace('10', '50')}"))


def test_a_comment_is_no_change(patch):
    assert patch(f"{HEAD}@@\n import torch\n+# Looks fine.\n").texts == {}


@pytest.mark.parametrize(
    ("diff", "why"),
    [
        ("--- ../outside.py\n+++ ../outside.py\n@@\n-a = 1\n+a = 2\n", "outside the project"),
        ("--- a/link.py\n+++ b/link.py\n@@\n-a = 1\n+a = 2\n", "outside the project"),
        ("--- .env\n+++ .env\n@@\n-A=1\n+A=2\n", "no source or config file"),
        ("--- /dev/null\n+++ b/new.py\n@@ -0,0 +1 @@\n+a = 1\n", "makes or removes"),
        (f"{HEAD}@@\n{CHANGE}", "several places"),
        (f"{HEAD}@@\n-b = 2\n+b = 3\n", "does not apply"),
        (f"{HEAD}@@\n-import torch\n+import (\n", "no valid Python"),
        (f"{HEAD}@@\n-import torch\n+import os  # gradsleuth: ignore\n", "names gradsleuth"),
    ],
)
def test_a_diff_that_is_not_tried_says_why(patch, tmp_path, diff, why):
    (tmp_path / "project" / "link.py").symlink_to(tmp_path / "outside.py")
    with pytest.raises(Unusable, match=why):
        patch(diff)


@settings(max_examples=150, derandomize=True, deadline=None)
@given(*[st.lists(st.sampled_from(["a", "b", "    a", "    c()", "d = 1"]), max_size=12)] * 2)
def test_an_exact_diff_gives_its_result_however_alike_the_lines_are(old, new):
    diff = "\n".join(difflib.unified_diff(old, new, "f", "f", lineterm=""))
    assert applied(pieces_of(diff), old) == new


def test_each_diff_has_the_prose_before_it_and_other_blocks_are_passed_over():
    reply = (
        "First guess.\r\n```python\r\nx = 1\r\n```\r\nSo:\r\n```diff\r\n-a\r\n+b\r\n```\r\n"
        "2. Second.\n   ~~~\n   @@ -1 +1 @@\n   -c\n    ~~~\n   ~~~\nCut off:\n```diff\n-e\n"
    )
    assert [(one.reason, one.diff) for one in proposals_in(reply)] == [
        ("First guess. So:", "-a\n+b\n"),
        ("2. Second.", "@@ -1 +1 @@\n-c\n ~~~\n"),
    ]


def answer(program, seconds=60):
    return reply_to("a brief", [sys.executable, "-ISc", program], seconds, threading.Event())


def test_the_command_reads_the_brief_on_its_input():
    assert answer("print(input().upper())").strip() == "A BRIEF"


@pytest.mark.parametrize(
    ("program", "seconds", "why"),
    [
        (
            "raise SystemExit('no credit: api_key=hunter2')",
            60,
            r"status 1 \(no credit: api_key=\*\*\*\)",
        ),
        ("import time; time.sleep(60)", 0.2, "timed out"),
        ("while True: print('x' * 9999)", 60, "wrote more than"),
    ],
)
def test_a_command_that_gives_no_reply_is_told_apart(program, seconds, why):
    with pytest.raises(NoReply, match=why):
        answer(program, seconds)


def test_a_command_that_cannot_be_split_or_started(tmp_path):
    for command in ("", "llm 'open"):
        with pytest.raises(UsageError, match="--ask"):
            words_of(command)
    with pytest.raises(NoReply, match="could not be started"):
        reply_to("", [str(tmp_path / "absent")], 1, threading.Event())
