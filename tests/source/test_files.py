import codecs
import os
import stat
import subprocess
import tempfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gradsleuth.source.files import decode, encode
from gradsleuth.source.patch import unified_diff
from gradsleuth.source.write import NotWritten, write_all

OLD = "# café\nfor x in y:\n\tb()\n"
NEW = "# café\nfor x in y:\n\ta()\n\tb()\n\tc()\n"
SAVED_AS = {
    "plain": lambda text: text.encode(),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "bom": lambda text: codecs.BOM_UTF8 + text.encode(),
    "latin-1": lambda text: f"# coding: latin-1\n{text}".encode("latin-1"),
    "latin-1, cr": lambda text: f"# coding: latin-1\n{text}".replace("\n", "\r").encode("latin-1"),
    "no final newline": lambda text: text.replace("\n", "\r\n").rstrip().encode(),
}


def git_apply(folder, name, old, new):
    path = Path(folder, name)
    path.write_bytes(old)
    patch = unified_diff(os.fsencode(name), old, new)
    subprocess.run(["git", "apply", "--whitespace=nowarn"], input=patch, cwd=folder, check=True)
    return path.read_bytes()


@pytest.mark.parametrize("save", SAVED_AS.values(), ids=SAVED_AS)
def test_an_edited_file_is_saved_as_it_was(save, tmp_path):
    assert decode(save(OLD)).endswith(OLD)
    assert encode(save(OLD), decode(save(NEW))) == save(NEW)
    assert git_apply(tmp_path, "train.py", save(OLD), save(NEW)) == save(NEW)


@pytest.mark.parametrize("name", ["my train.py", 'a"b.py', "tab\t.py", "träin.py"])
def test_git_accepts_any_file_name(name, tmp_path):
    assert git_apply(tmp_path, name, b"a\n", b"b\n") == b"b\n"


@settings(derandomize=True, max_examples=60, deadline=None)
@given(
    lines=st.lists(
        st.tuples(st.text("ab \t#é\x0c\u2028", min_size=1), st.sampled_from(["\n", "\r\n"])),
        min_size=1,
        max_size=8,
    ),
    finished=st.booleans(),
    data=st.data(),
)
def test_mixed_line_ends_survive_an_insertion(lines, finished, data):
    original = "".join(line + end for line, end in lines)
    original = (original if finished else original.rstrip("\r\n")).encode()
    assert encode(original, decode(original)) == original
    parts = decode(original).split("\n")
    parts.insert(data.draw(st.integers(0, len(lines) - 1)), "new()")
    result = encode(original, "\n".join(parts))
    assert decode(result) == "\n".join(parts)
    assert result.replace(b"new()\r\n", b"").replace(b"new()\n", b"") == original
    with tempfile.TemporaryDirectory() as folder:
        assert git_apply(folder, "t.py", original, result) == result


def test_writing_keeps_the_link_the_mode_and_a_copy(tmp_path):
    real, link = tmp_path / "real.py", tmp_path / "train.py"
    real.write_bytes(SAVED_AS["crlf"](OLD))
    real.chmod(0o751)
    link.symlink_to(real)
    kept = write_all({str(link): OLD}, {str(link): NEW}, tmp_path / "copies")
    assert link.is_symlink() and real.read_bytes() == SAVED_AS["crlf"](NEW)
    assert stat.S_IMODE(real.stat().st_mode) == 0o751
    assert kept[str(link)].read_bytes() == SAVED_AS["crlf"](OLD)


def two_files(folder):
    paths = [folder / "a.py", folder / "b.py"]
    for path in paths:
        path.write_bytes(OLD.encode())
    return paths, dict.fromkeys(map(str, paths), OLD), dict.fromkeys(map(str, paths), NEW)


def test_nothing_is_written_if_one_file_has_changed(tmp_path):
    (first, second), before, after = two_files(tmp_path)
    second.write_bytes(b"mine()\n")
    with pytest.raises(NotWritten, match=r"b\.py has changed since the run"):
        write_all(before, after, tmp_path / "copies")
    assert (first.read_bytes(), second.read_bytes()) == (OLD.encode(), b"mine()\n")


def test_a_failure_half_way_puts_the_first_file_back(tmp_path, monkeypatch):
    paths, before, after = two_files(tmp_path)
    replace = os.replace

    def fail_on_the_second(source, destination):
        if destination.endswith("b.py"):
            raise OSError(28, "No space left on device")
        replace(source, destination)

    monkeypatch.setattr(os, "replace", fail_on_the_second)
    with pytest.raises(NotWritten, match="No space left"):
        write_all(before, after, tmp_path / "copies")
    assert [path.read_bytes() for path in paths] == [OLD.encode()] * 2
    assert sorted(os.listdir(tmp_path)) == ["a.py", "b.py", "copies"]
