"""A bug or a bad record on our side costs the report, and neither the script nor its status."""

import struct
import zlib

import msgspec
import pytest

from gradsleuth.cli import live, main
from gradsleuth.store import saved
from gradsleuth.trace.file import MAX_RECORD_BYTES, PREAMBLE

SCRIPT = """
import os, pathlib, time
from gradsleuth.trace.file import Writer
from gradsleuth.trace.process import Progress

Writer(pathlib.Path(os.environ["GRADSLEUTH_RUN"], "1.trace")).write([Progress(steps=1)])
deadline = time.monotonic() + 60
while not os.path.exists("judged") and time.monotonic() < deadline:
    time.sleep(0.02)
time.sleep(0.3)
raise SystemExit(7)
"""


def test_the_script_keeps_its_status_when_judging_throws(tmp_path, monkeypatch, capsys):
    def throw(*_, live=False, **__):
        if live:
            (tmp_path / "judged").touch()
        raise ZeroDivisionError("planted")

    monkeypatch.chdir(tmp_path)
    for module in (live, saved):
        monkeypatch.setattr(module, "judge", throw)
    (tmp_path / "train.py").write_text(SCRIPT)
    with pytest.raises(SystemExit) as exit:
        main(["run", "train.py"])

    assert exit.value.code == 7
    assert (tmp_path / "judged").exists()
    assert "planted" in capsys.readouterr().err
    assert main(["report"]) == 2


def framed(payload):
    return struct.pack("<II", len(payload), zlib.crc32(payload)) + payload


def record(kind, **fields):
    return framed(msgspec.msgpack.encode({"type": kind, **fields}))


COLUMNS = dict.fromkeys(("gradient", "weight", "update", "moved"), (1.0,))
BAD_RECORDS = {
    "one figure for each parameter": record("Update", fit=1, fit_step=0, params=[1, 2], **COLUMNS),
    ">= 0": record("Param", id=1, model=1, name="w", shape=[-1], dtype="float32"),
    "claims": struct.pack("<II", MAX_RECORD_BYTES + 1, 0),
    "recursion": framed(b"\x82\xa4type\xa8Progress\xa1x" + b"\x91" * 1_000_000 + b"\x00"),
}


@pytest.mark.parametrize("reason", BAD_RECORDS)
def test_a_record_that_cannot_be_true_is_named_as_damage(reason, tmp_path, capsys):
    saved.write_manifest(tmp_path, saved.Manifest())
    (tmp_path / "1.trace").write_bytes(PREAMBLE + BAD_RECORDS[reason])

    assert main(["report", str(tmp_path)]) == 0
    shown = " ".join(capsys.readouterr().out.split())
    assert "1.trace is damaged at byte 20" in shown
    # Python 3.14 has other words for it.
    assert reason in shown.replace("Stack overflow", "recursion")
