"""`gradsleuth run notebook.ipynb`"""

import json

import pytest
from reporting import (
    LOOP,
    MODEL,
    SETUP,
    SOFTMAX_MODEL,
    STALE_LOOP,
    STEPS,
    gradsleuth,
    notebook,
    validated,
)

from gradsleuth.launch.notebook_file import read_cells, with_cell_edited
from gradsleuth.launch.target import command_for
from gradsleuth.messages.errors import UsageError

CLEAN = json.dumps(notebook("# Title", "a = 'é'\nb = 2"), indent=1, ensure_ascii=False)
OLD_FORMAT = {
    "nbformat": 3,
    "worksheets": [
        {"cells": [{"cell_type": "heading"}, {"cell_type": "code", "input": "a = 'é'\nb = 2"}]}
    ],
}


def launch(folder, document, *command):
    (folder / "work").mkdir(exist_ok=True)
    (folder / "work" / "my book.ipynb").write_text(json.dumps(document))
    done = gradsleuth(folder, *command, "--json", "r.json", "work/my book.ipynb")
    return done, validated(folder / "r.json")


def test_a_finding_names_its_cell_and_line_among_magics(tmp_path):
    (tmp_path / "work").mkdir()
    (tmp_path / "work" / "helper.py").write_text("NAME = 'beside it'")
    document = notebook(
        "# Digits",
        "%matplotlib inline\n%load_ext gradsleuth\n!echo from the shell\nimport helper",
        f"\n\n{SETUP}print(helper.NAME, open('helper.py').read(4))",
        f"%%capture\n\nprint('captured')\n{SOFTMAX_MODEL}",
        f"\n%%gradsleuth run\n%%time\n{LOOP}",
        "import asyncio\nawait asyncio.sleep(0)\nprint(run.steps, 'watched')",
    )
    done, report = launch(tmp_path, document, "run")
    assert (done.returncode, report["steps"], report["ending"]) == (0, STEPS, "exit"), done.stderr
    assert done.stdout.startswith("from the shell\nbeside it NAME\nWall time: ")
    assert done.stdout.endswith(f"{STEPS} watched\n")
    (finding,) = report["findings"]
    places = [(p["file"], p["cell"], p["line"]) for p in (finding, *finding["related"])]
    assert places == [("work/my book.ipynb", 4, 4), ("work/my book.ipynb", 5, 7)]
    assert "--> work/my book.ipynb:cell 4:4:" in done.stderr


def test_the_first_error_ends_the_notebook_as_it_would_a_script(tmp_path):
    document = notebook("1 / 0", "1 / 0", SETUP + MODEL + LOOP, "\nx @ x", "print('too far')")
    document["cells"][0]["metadata"]["tags"] = ["skip-execution"]
    document["cells"][1]["metadata"]["tags"] = ["raises-exception"]
    done, report = launch(tmp_path, document, "run")
    assert (done.returncode, report["ending"], done.stdout) == (1, "crash", "")
    assert done.stderr.count("ZeroDivisionError") == 1
    assert 'my book.ipynb:cell 4", line 2, in <module>\n    x @ x\n' in done.stderr
    assert "IPython" not in done.stderr


@pytest.mark.parametrize(
    ("source", "status", "words"),
    [
        ("import sys\nsys.exit(3)", 3, "did not import torch"),
        ("\ndef f(:", 1, 'cell 1", line 2'),
        ("%nonsense", 1, "cell 1: Line magic function `%nonsense` not found"),
    ],
)
def test_other_endings(tmp_path, source, status, words):
    done, _ = launch(tmp_path, notebook(source, "print('too far')"), "run")
    assert (done.returncode, done.stdout) == (status, "")
    assert words in done.stderr


def test_an_interrupt_is_no_exception_that_a_cell_may_expect(tmp_path):
    document = notebook("import signal\nsignal.raise_signal(signal.SIGINT)", "print('too far')")
    document["cells"][0]["metadata"]["tags"] = ["raises-exception"]
    done, _ = launch(tmp_path, document, "run")
    assert (done.returncode, done.stdout) == (130, "")


@pytest.mark.slow
def test_diagnose_tries_an_edit_in_a_cell(tmp_path):
    document = notebook(SETUP, MODEL, f"%%time\n!true\n{STALE_LOOP}")
    _, report = launch(tmp_path, document, "diagnose", "--allow-unconfined")
    (finding,) = report["findings"]
    assert (finding["file"], finding["cell"]) == ("work/my book.ipynb", 3)
    assert finding["verdict"] == "confirmed" and "zero_grad" in finding["proof"]["diff"]
    assert json.loads((tmp_path / "work" / "my book.ipynb").read_text()) == document


def test_an_edit_leaves_the_magics_of_its_cell():
    data = json.dumps(notebook("%%time\n!ls\na = 1")).encode()
    ran = "\nget_ipython().system('ls')\na = 1\n"
    edited = json.loads(with_cell_edited(data, 1, ran, ran.replace("1", "2")))
    assert edited["cells"][0]["source"] == "%%time\n!ls\na = 2"
    with pytest.raises(UsageError, match="not plain Python"):
        with_cell_edited(data, 1, ran, ran.replace("ls", "pwd"))


@pytest.mark.parametrize(
    "data",
    [
        CLEAN.encode(),
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.replace("\n", "\r\n").replace("\\n", "\\r\\n").encode() + b"\x1a",
        json.dumps(OLD_FORMAT).encode(),
    ],
    ids=["clean", "bom", "utf-16", "windows", "format-3"],
)
def test_however_it_was_saved(tmp_path, data):
    (tmp_path / "a.ipynb").write_bytes(data)
    (cell,) = read_cells(tmp_path / "a.ipynb")
    assert (cell.number, cell.source) == (2, "a = 'é'\nb = 2")


@pytest.mark.parametrize(
    ("data", "reason"),
    [
        (b"", "not valid JSON"),
        (CLEAN.encode()[:90], r"not valid JSON \(line \d+"),
        (CLEAN.encode("cp1252"), r"line \d+ is not UTF-8"),
        (b"{\n<<<<<<< HEAD\n}", "merge conflict"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS"),
        (b"[1]", "not a notebook"),
        (b'{"cells": [{"cell_type": "code", "source": 3}]}', "not a notebook"),
        (b"[" * 100_000, "nested too deeply"),
        (json.dumps(notebook("# Only text", "")).encode(), "no code"),
        (json.dumps(notebook("1", kernelspec={"language": "R"})).encode(), "language is R"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_that_cannot_run_is_refused_with_the_cause(tmp_path, data, reason):
    (tmp_path / "a.ipynb").write_bytes(data)
    with pytest.raises(UsageError, match=reason):
        command_for([str(tmp_path / "a.ipynb")])
