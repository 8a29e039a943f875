"""A run saved in format 1 must open in every later release. Never record this fixture again."""

import json
import struct
from pathlib import Path

from gradsleuth.cli import main
from gradsleuth.trace.file import PREAMBLE, Reader

SAVED = Path(__file__).with_name("format-1")


def test_every_record_is_still_understood():
    (trace,) = SAVED.glob("*.trace")
    data, offset, frames = trace.read_bytes(), len(PREAMBLE), 0
    while offset < len(data):
        offset += 8 + struct.unpack_from("<I", data, offset)[0]
        frames += 1

    # The reader passes over a kind of record that it does not know, so a renamed one shows here.
    assert len(list(Reader(trace).read())) == frames > 100


def test_the_report_is_whole_without_the_script(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    files = ("--json", "result.json", "--html", "page.html", "--sarif", "result.sarif")

    assert main(["report", str(SAVED), "-v", *files]) == 0
    result, shown = json.loads(Path("result.json").read_text()), capsys.readouterr()
    assert (result["steps"], result["problems"], shown.err) == (60, [], "")
    first = result["findings"][0]
    assert (first["rule"], Path(first["file"]).name, first["line"]) == (
        "double-softmax",
        "train.py",
        8,
    )
    assert "nn.Softmax(dim=1)" in shown.out
    assert "a bug in gradsleuth" not in shown.out
    assert "double-softmax" in Path("page.html").read_text(encoding="utf-8")
