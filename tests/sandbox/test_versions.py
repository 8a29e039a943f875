import difflib
import subprocess
import tempfile

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from sandboxed import state, write

from gradsleuth.messages.errors import UsageError
from gradsleuth.rerun.versions import edits_of_diff, edits_of_revision

OLD = {"app/train.py": b"rate = 1\n", "gone é.py": b"x\n", "same.py": b"s\n", "moved.py": b"m\n"}


def git(folder, *words):
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.org"]
    return subprocess.check_output(["git", *identity, *words], cwd=folder)


@pytest.fixture
def repository(tmp_path):
    """One commit, and then changes that are staged, unstaged and untracked."""
    write(tmp_path, OLD)
    git(tmp_path, "init", "-q"), git(tmp_path, "add", "."), git(tmp_path, "commit", "-qm", "old")
    write(tmp_path, {"new.py": b"n\n", "same.py": b"s\n"})
    git(tmp_path, "add", "new.py"), git(tmp_path, "mv", "moved.py", "there.py")
    write(tmp_path, {"app/train.py": b"rate = 2\n", "data.csv": b"rows"})
    (tmp_path / "gone é.py").unlink()
    return tmp_path


def back(folder):
    edits = {name: OLD[name] for name in ("app/train.py", "gone é.py", "moved.py")}
    return {str(folder / n): new for n, new in (edits | {"new.py": None, "there.py": None}).items()}


def test_a_revision_becomes_edits_and_the_repository_stays_as_it_is(repository):
    before = state(repository)
    assert edits_of_revision("HEAD", str(repository / "app")) == back(repository)
    assert state(repository) == before


def test_a_diff_of_gits_becomes_edits_and_the_files_stay_as_they_are(repository):
    diff = git(repository, "diff", "-M", "-R", "--src-prefix=b/", "--dst-prefix=a/", "HEAD")
    before = state(repository)
    assert edits_of_diff(diff, str(repository)) == back(repository)
    assert state(repository) == before


@pytest.mark.parametrize("revision", ["v9", "--output=x", "HEAD:same.py"])
def test_a_bad_revision_is_named(repository, revision):
    with pytest.raises(UsageError, match=f"cannot use the revision {revision}"):
        edits_of_revision(revision, str(repository))


@pytest.mark.parametrize(
    ("diff", "cause"),
    [
        (b"--- a/a.py\n+++ b/a.py\n@@ -1 +1 @@\n-other\n+new\n", "a.py"),
        (b"--- a/../b.py\n+++ b/../b.py\n@@ -1 +1 @@\n-old\n+new\n", "outside"),
        (b"no diff at all", "does not apply"),
    ],
)
def test_a_bad_diff_says_why(tmp_path, diff, cause):
    write(tmp_path, {"app/a.py": "old\n", "b.py": "old\n"})
    with pytest.raises(UsageError, match=cause):
        edits_of_diff(diff, str(tmp_path / "app"))


texts = st.lists(st.sampled_from(["a\n", "b\n", "\n", "    é\n", "-- c\n"]), min_size=1, max_size=9)


@settings(derandomize=True, max_examples=20, deadline=None)
@given(texts, texts, st.sampled_from([("a/", "b/"), ("", "")]), st.sampled_from(["\n", "\r\n"]))
def test_a_diff_gives_the_text_that_it_was_made_from(old, new, prefixes, ending):
    assume(old != new)
    old, new = ([line.replace("\n", ending) for line in lines] for lines in (old, new))
    diff = "".join(difflib.unified_diff(old, new, *(f"{it}src/a.py" for it in prefixes)))
    with tempfile.TemporaryDirectory() as root:
        write(root, {"src/a.py": "".join(old).encode()})
        assert [*edits_of_diff(diff.encode(), root).values()] == ["".join(new).encode()]
