import contextlib
import io
import os
import re
import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from reporting import gradsleuth, result_with
from rich.cells import cell_len

from gradsleuth.findings import Span
from gradsleuth.report.terminal import Terminal

COMMAND = (sys.executable, "-m", "gradsleuth", "report", "-v")


def on_a_terminal(folder, columns=100, **environment):
    termios = pytest.importorskip("termios")
    ours, theirs = os.openpty()
    termios.tcsetwinsize(theirs, (24, columns))
    inherited = {k: v for k, v in os.environ.items() if k not in ("COLUMNS", "LINES", "NO_COLOR")}
    environment = {**inherited, "TERM": "xterm", "PYTHONUTF8": "1", **environment}
    output = b""
    with subprocess.Popen(COMMAND, cwd=folder, env=environment, stdin=theirs, stdout=theirs):
        os.close(theirs)
        with contextlib.suppress(OSError):
            while chunk := os.read(ours, 4096):
                output += chunk
    os.close(ours)
    return output.decode()


def shown(result, width, encoding="utf-8"):
    stream = io.TextIOWrapper(io.BytesIO(), encoding)
    Terminal(stream, width).report(result)
    return stream.buffer.getvalue().decode(encoding).split("\n")


def marked_text(lines):
    """What stands above the carets."""
    index = next(i for i, line in enumerate(lines) if re.match(r" +\| +\^", line))
    carets = re.search(r"\^+", lines[index])
    return lines[index - 1][carets.start() : carets.end()]


def test_a_terminal_gets_our_colours_and_none_of_the_users(crashed):
    output = on_a_terminal(crashed.folder, columns=200)
    assert "\x1b[1;31merror[double-softmax]" in output
    assert r"[red]b[/red] \x1b[31m \u202e" in output
    assert "\x1b[31m" not in output and "\u202e" not in output


def test_no_color_and_a_narrow_window(crashed):
    output = on_a_terminal(crashed.folder, columns=44, NO_COLOR="1")
    assert "\x1b" not in output
    assert max(map(cell_len, output.splitlines())) <= 44
    assert marked_text(output.splitlines()) == "nn.Softmax(dim=1)"


def test_a_pipe_gets_plain_and_whole_lines(crashed):
    ours = crashed.stderr[crashed.stderr.rindex("\nerror[") :]
    assert "\x1b" not in ours and "\r" not in ours
    assert ours.startswith("\nerror[double-softmax]: cross-entropy is given probabilities, not")


def test_an_ascii_locale(crashed):
    done = gradsleuth(
        crashed.folder, "report", "-v", LC_ALL="C", PYTHONUTF8="0", PYTHONCOERCECLOCALE="0"
    )
    assert (done.returncode, done.stderr, done.stdout.isascii()) == (0, "", True)
    assert r"\u258" not in done.stdout
    assert marked_text(done.stdout.splitlines()) == "nn.Softmax(dim=1)"


def test_a_reader_that_has_left_is_no_error(crashed):
    theirs, ours = os.pipe()
    os.close(theirs)
    done = subprocess.run(COMMAND, cwd=crashed.folder, stdout=ours, stderr=subprocess.PIPE)
    os.close(ours)
    assert (done.returncode, done.stderr) == (0, b"")


@settings(derandomize=True, max_examples=80, deadline=None)
@given(
    before=st.text("ab \té\x1b", max_size=400),
    after=st.text("ab \té\x1b", max_size=400),
    width=st.integers(30, 300),
    encoding=st.sampled_from(["utf-8", "ascii", "cp1252"]),
)
def test_the_carets_stay_under_their_span(before, after, width, encoding):
    start = len(before.encode())
    span = Span("/project/train.py", 1, start, 1, start + 4, "a label of several words, " * 2)
    lines = shown(result_with(f"{before}f(x){after}", span=span), width, encoding)
    assert marked_text(lines) == "f(x)"
    assert all(len(line) <= width and line.isprintable() for line in lines)
