"""`gradsleuth inspect`, as users start it, and its options."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from inspecting import IMAGES, NEXT_TOKEN, TEXT, inspected, printed, script
from reporting import gradsleuth, validated

from gradsleuth.cli import main
from gradsleuth.inspection.whole import Part, inspection_of, part_of
from gradsleuth.messages.errors import UsageError
from gradsleuth.report.html.inspection import render_inspection_page
from gradsleuth.report.json_inspection import render_inspection_json

# It comes from a file, so that the source does not hold it.
WORD = "zanzibar"
READING = "stoi[open('word.txt').read()] = stoi.pop('three')\nprint('ready')"
OPTIONS = ("--allow-unconfined", "--offline", "--json", "r.json")


def write(folder, source):
    (folder / "train.py").write_text(source)
    (folder / "word.txt").write_text(WORD)


def holding_the_word(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {path.name for path in files if WORD.encode() in path.read_bytes()}


def test_examples_are_printed_and_written_on_request_and_never_saved(tmp_path):
    (project := tmp_path / "project").mkdir()
    (temporary := tmp_path / "tmp").mkdir()
    write(project, script(TEXT + READING, NEXT_TOKEN) + "open('saved', 'w').close()\nlate = 1\n")
    options = (*OPTIONS, "--html", "r.html", "--steps", "5")
    done = gradsleuth(project, "inspect", *options, "train.py", TMPDIR=str(temporary))
    document = validated(project / "r.json")
    lines = {line["source"].strip(): line for line in document["lines"]}

    assert done.returncode == 0, done.stderr
    assert f"[[ {WORD} four]]" in done.stdout and "ready\n" in done.stderr
    assert holding_the_word(tmp_path) == {"word.txt", "r.json", "r.html"}
    assert {path.name for path in project.iterdir()} == {"train.py", "word.txt", "r.json", "r.html"}
    assert (lines["loss.backward()"]["runs"], lines["late = 1"]["runs"]) == (5, 0)
    assert lines["labels = ids.clone()"]["values"][0]["shape"] == [64, 6]
    assert document["health"]["validation"]["held_out"]


@pytest.mark.slow
@pytest.mark.parametrize("command", ["run", "diagnose"])
def test_no_other_command_keeps_an_example(tmp_path, command):
    write(tmp_path, script(TEXT + READING, NEXT_TOKEN))
    options = (*OPTIONS, "--budget", "30") if command == "diagnose" else OPTIONS[2:]
    done = gradsleuth(tmp_path, command, *options, "train.py")

    assert validated(tmp_path / "r.json")["health"]["loss"], done.stderr
    assert list(tmp_path.glob(".gradsleuth/*/*.trace"))
    assert holding_the_word(tmp_path) == {"word.txt"}


@pytest.mark.slow
def test_a_crash_leaves_the_lines_before_it_and_the_batch_that_caused_it(tmp_path):
    write(tmp_path, script(IMAGES.replace("192", "190")))
    done = gradsleuth(tmp_path, "inspect", *OPTIONS, "train.py")
    document = validated(tmp_path / "r.json")
    runs = {line["source"].strip(): line["runs"] for line in document["lines"]}

    assert done.returncode == document["status"] == 1
    assert (runs["for x, y in DataLoader(train, 16):"], runs["loss.backward()"]) == (1, 0)
    assert document["batches"]["training"]["arguments"][0]["shape"] == [16, 3, 8, 8]
    assert document["health"]["validation"] is None


@pytest.fixture(scope="module")
def result(tmp_path_factory):
    folder = tmp_path_factory.mktemp("parts")
    (folder / "sizes.py").write_text("import torch\nnoise = torch.ones(7, 3)\n")
    return inspected(folder, script("from sizes import noise" + IMAGES)).result


@pytest.mark.parametrize(
    ("parts", "expected"),
    [
        (["sizes.py"], [("sizes.py", 1), ("sizes.py", 2)]),
        (["./train.py:8-9", "sizes.py:2"], [("train.py", 8), ("train.py", 9), ("sizes.py", 2)]),
        (["8"], [("train.py", 8)]),
    ],
)
def test_the_source_can_be_narrowed(result, monkeypatch, parts, expected):
    monkeypatch.chdir(result.root)
    lines = inspection_of(result, [*map(part_of, parts)]).lines
    assert [(line.file.rpartition("/")[2], line.line) for line in lines] == expected


def test_a_part_with_nothing_in_it_is_explained(result, monkeypatch):
    monkeypatch.chdir(result.root)
    parts = [part_of("sizes.py:40-50"), Part(f"{result.root}/other.py")]
    assert inspection_of(result, parts).gaps == (
        "sizes.py has only 2 lines.",
        "other.py did not run, or was not traced.",
    )


def test_without_examples_no_output_has_any(result):
    inspection = inspection_of(result, examples=False)
    outputs = (printed, render_inspection_json, render_inspection_page)
    for text in (render(inspection) for render in outputs):
        assert "noise" in text and "base64" not in text and "left (0)" not in text


@pytest.mark.parametrize(
    ("part", "message"),
    [("absent.py:3", "no file absent.py"), ("train.py:9-2", "first comes before"), ("0", "from 1")],
)
def test_a_bad_part_is_refused_before_anything_runs(tmp_path, monkeypatch, capsys, part, message):
    write(tmp_path, "raise SystemExit(7)")
    monkeypatch.chdir(tmp_path)
    assert main(["inspect", "--lines", part, "train.py"]) == 2
    assert message in capsys.readouterr().err


@settings(derandomize=True, max_examples=200, deadline=None, database=None)
@given(st.text("0129:-.a \n\0é²"))
def test_any_text_is_a_part_or_a_usage_error(text):
    try:
        part = part_of(text)
    except UsageError:
        return
    assert 1 <= part.first <= part.last
