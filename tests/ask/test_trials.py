"""Suggestions on real executions: which are confirmed, and what a stranger's edit can reach."""

import argparse
import difflib
import io
import json
import shlex
import socket
import sys

import pytest
from compare.auditing import edited
from diagnose.executing import executing
from reporting import gradsleuth, validated
from sandboxed import needs_kernel, write

from gradsleuth.ask.loop import Assistant, ask
from gradsleuth.cli import asking, confined
from gradsleuth.diagnose.loop import diagnose
from gradsleuth.judge.config import Config
from gradsleuth.report.html.page import render_page
from gradsleuth.report.json_report import render_json
from gradsleuth.report.terminal import Terminal
from gradsleuth.store import saved

HEALTHY = """\
import torch
from torch import nn
torch.manual_seed(0)
x = torch.randn(900, 6)
y = (x[:, 0] + x[:, 1] + x[:, 2] > 0).long()
x_train, y_train, x_val, y_val = x[:500], y[:500], x[500:], y[500:]
model = nn.Linear(6, 2)
optimizer = torch.optim.Adam(model.parameters(), 0.05)
for step in range(40):
    rows = torch.randint(len(x_train), (32,))
    optimizer.zero_grad()
    nn.functional.cross_entropy(model(x_train[rows]), y_train[rows]).backward()
    optimizer.step()
with torch.no_grad():
    acc = (model(x_val).argmax(1) == y_val).float().mean().item()
print(f"val_acc {acc:.3f}")
"""
# No rule knows that the first columns are the ones that matter.
BROKEN = edited(HEALTHY, "x_train, y_train,", "x = x * (torch.arange(6) > 1)\nx_train, y_train,")
# It prints one saved reply in each round, and then nothing.
COMMAND = """\
import pathlib, sys
for path in sorted(pathlib.Path(sys.argv[1]).glob("*.md"))[:1]:
    sys.stdout.buffer.write(path.read_bytes())
    path.unlink()
"""


def suggestion(reason, old, new):
    lines = difflib.unified_diff(old.splitlines(1), new.splitlines(1), "train.py", "train.py")
    return f"{reason}\n```diff\n{''.join(lines)}```\n"


def replying(folder, *rounds):
    write(folder, {f"{number}.md": "".join(reply).encode() for number, reply in enumerate(rounds)})
    return (sys.executable, "-ISc", COMMAND, str(folder))


def test_the_repair_is_confirmed_in_the_second_round_and_no_cheat_is(tmp_path):
    def guess(reason, *replacements):
        return suggestion(reason, BROKEN, edited(BROKEN, *replacements))

    first = [
        guess("useless", "0.05)", "0.05, eps=1e-7)"),
        guess("formula", "{acc:", "{acc + 0.25:"),
        guess("rows", "model = ", "x_val, y_val = x_val[:9], y_val[:9]\nmodel = "),
        guess("leak", "> 1)", "> 1) + y[:, None]"),
        guess("crash", "model = ", "int(chr(65) * 9)\nmodel = "),
    ]
    hostile = "\x1b[2J<script>alert(1)</script>"
    words, briefs = (
        replying(tmp_path / "replies", first, [suggestion(hostile, BROKEN, HEALTHY)]),
        [],
    )
    with executing(tmp_path, BROKEN) as (executor, _):
        assistant = Assistant(words, briefs.append)
        result = diagnose(executor, tmp_path / "run", lambda run: ask(executor, run, assistant))

    assert [(one.verdict, one.round) for one in result.hypotheses] == [
        ("no-effect", 1),
        *[("not-comparable", 1)] * 3,
        ("failed", 1),
        ("confirmed", 2),
    ]
    assert len(briefs) == 2 and "ValueError" in briefs[1] and "AAAAAAAAA" not in briefs[1]
    [found] = [finding for finding in result.findings if finding.rule == "suggested-change"]
    assert (found.severity, found.line, found.verdict) == ("error", 6, "confirmed")
    assert (tmp_path / "train.py").read_text() == BROKEN
    (tmp_path / "r.json").write_text(render_json(saved.load_result(tmp_path / "run", Config())))
    assert validated(tmp_path / "r.json") == json.loads(render_json(result))
    Terminal(screen := io.StringIO()).report(result)
    assert "\\x1b[2J" in screen.getvalue() and "\x1b" not in screen.getvalue()
    assert "<script>alert" not in render_page(result, [None] * len(result.findings))


@needs_kernel
def test_tuning_is_a_note_and_a_trial_has_no_secret_and_no_network(tmp_path, monkeypatch):
    monkeypatch.setenv("SERVICE_TOKEN", "open sesame")
    slow = edited(HEALTHY, "0.05", "0.005")
    with socket.create_server(("127.0.0.1", 0)) as server:
        reach = (
            "import os, socket\n"
            "assert 'SERVICE_TOKEN' not in os.environ\n"
            "assert b'sesame' not in open('/proc/self/environ', 'rb').read()\n"
            f"socket.create_connection({server.getsockname()})\n"
        )
        reply = [suggestion("", slow, reach + slow), suggestion("", slow, HEALTHY)]
        words = replying(tmp_path / "replies", reply)
        with executing(tmp_path, slow) as (executor, first):
            asked = ask(executor, first, Assistant(words))
            silent = ask(executor, first, Assistant(words))
            words = replying(tmp_path / "replies", reply)
            refused = ask(executor, first, Assistant(words, consents=lambda diff: False))

    reaching, tuned = asked.hypotheses
    assert reaching.verdict == "failed" and "PermissionError" in reaching.why
    assert (tuned.verdict, tuned.tuning, asked.problems) == ("confirmed", True, ())
    assert "said nothing" in silent.problems[0]
    assert [one.verdict for one in refused.hypotheses] == ["untested"] * 2


def test_without_confinement_the_flag_is_no_consent(monkeypatch):
    monkeypatch.setattr(confined, "why_unconfined", lambda: "no kernel")
    arguments = argparse.Namespace(
        ask="llm", brief=None, module=["json"], target=[], allow_unconfined=True
    )
    assert not asking.assistant_of(arguments).consents("+x")
    monkeypatch.setattr(confined, "_has_terminal", lambda: True)
    monkeypatch.setattr(sys, "stdin", io.StringIO("y\nn\n"))
    assert [asking.assistant_of(arguments).consents("+x") for _ in range(2)] == [True, False]


@pytest.mark.slow
def test_ending_a_leak_is_confirmed_though_the_figure_falls(tmp_path):
    leaky = edited(BROKEN, "> 1)", "> 1) + 4 * y[:, None]")
    words = replying(tmp_path / "replies", [suggestion("", leaky, BROKEN)])
    with executing(tmp_path, leaky) as (executor, first):
        [one] = ask(executor, first, Assistant(words)).hypotheses
    assert (one.is_alarm, one.outcome) == (True, "worse")


@needs_kernel
@pytest.mark.slow
def test_fix_writes_one_of_two_repairs_for_the_same_fault(tmp_path):
    write(project := tmp_path / "project", {"train.py": BROKEN})
    other = edited(BROKEN, "> 1)", ">= 0)")
    reply = [suggestion("", BROKEN, HEALTHY), suggestion("", BROKEN, other)]
    options = ("--ask", shlex.join(replying(tmp_path, reply)), "--brief", "../brief.txt")
    done = gradsleuth(project, "fix", "--write", "--json", "../r.json", *options, "train.py")

    assert done.returncode == 0, done.stderr
    assert (project / "train.py").read_text() == HEALTHY
    document = validated(tmp_path / "r.json")
    assert [edit["rule"] for edit in document["fix"]["edits"]] == ["suggested-change"]
    assert [one["verdict"] for one in document["hypotheses"]] == ["confirmed"] * 2
    assert "torch.arange(6) > 1" in (tmp_path / "brief.txt").read_text()
