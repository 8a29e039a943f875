"""The searches, with the text of the files in place of a training."""

import codecs
from dataclasses import dataclass
from types import SimpleNamespace

import pytest
from compare.auditing import commit, git
from hypothesis import given, settings
from hypothesis import strategies as st

from gradsleuth.compare.culprit import culprit_of
from gradsleuth.compare.hunks import Versions, content
from gradsleuth.compare.narrowing import fewest
from gradsleuth.rerun.execution import Change
from gradsleuth.rerun.versions import commits_since, edits_of_revision

LINES = st.lists(st.sampled_from([b"a", b"b", b"c", b"d", b""]), max_size=8)


@settings(max_examples=150, derandomize=True, deadline=None)
@given(LINES, LINES, st.sampled_from([b"\n", b"\r\n"]), st.sampled_from([b"", codecs.BOM_UTF8]))
def test_all_the_hunks_give_the_new_text_however_the_old_was_saved(old, new, ending, mark):
    saved, plain = mark + b"".join(x + ending for x in old), b"".join(x + b"\n" for x in new)
    versions = Versions({"f": saved}, {"f": plain})
    hunks = versions.hunks()
    assert bool(hunks) == (old != new)
    assert versions.with_only(hunks)["f"] == (plain if hunks else saved)


@settings(max_examples=100, derandomize=True, deadline=None)
@given(st.sets(st.integers(0, 11), min_size=1, max_size=3))
def test_the_fewest_that_suffice_are_found(needed):
    assert set(fewest(range(12), lambda some: needed <= set(some))) == needed


@pytest.mark.parametrize("old", [b"a\ngone\n\nb\n", b"gone\na\n\nb\n"])
def test_removed_lines_are_placed_on_the_line_that_they_followed(old):
    versions = Versions({"f": old}, after := {"f": b"a\n\nb\n"})
    assert versions.part(versions.hunks()[0], after).span.line == 1


@dataclass
class ByText:
    """Stands in for the trainings: `harms` says of a file's text whether it trains badly."""

    path: str
    harms: object
    pairs: list
    figure: float = 0.0
    is_spent: bool = False

    def is_bad(self, change):
        text = content(change.edits, self.path).decode() + " ".join(change.arguments)
        return None if "crash" in text else self.harms(text)


def searched(folder, versions, harms, uncommitted=None, branches=False):
    path, root = folder / "conf.yaml", str(folder)
    git(folder, "init", "-q")
    hashes = [commit(folder, {"conf.yaml": text.replace(" ", "\n") + "\n"}) for text in versions]
    if branches:
        git(folder, "checkout", "-q", hashes[0])
        hashes[0], _ = hashes[1], commit(folder, {"other.txt": "x\n"})
    if uncommitted:
        path.write_text(uncommitted.replace(" ", "\n") + "\n")
    sides = (Change("", edits_of_revision(hashes[0], root)), Change())
    judge = ByText(str(path.resolve()), harms, [[SimpleNamespace(change=side) for side in sides]])
    found = culprit_of(judge, commits_since(hashes[0], root), root)
    return found, hashes.index(found.commit) if found.commit else None


def test_the_line_counts_in_todays_file_and_a_commit_that_does_not_run_is_skipped(tmp_path):
    versions = ["a b c d", "a b c d crash", "a b c e", "x bad c f", "new top x bad c f"]
    found, index = searched(tmp_path, versions, lambda text: "bad" in text)
    assert (index, found.part.span.line, found.part.text) == (3, 4, "-b\n+bad")
    assert (found.reverted, found.also, found.needs, found.caveats) == (0.0, (), (), ())


def test_a_fault_that_came_with_a_commit_that_does_not_run_is_laid_to_it(tmp_path):
    found, index = searched(tmp_path, ["a b c", "a bad c crash", "a bad c"], lambda t: "bad" in t)
    assert index == 1
    assert "could not be judged" in found.caveats[0]


def test_uncommitted_changes_are_the_last_commit(tmp_path):
    found, index = searched(tmp_path, ["a b c", "a b d"], lambda t: "b\n" not in t, "e a d")
    assert (index, found.part.text, found.part.span.line) == (None, "-b", 2)


def test_a_cure_on_another_branch_is_laid_to_no_commit_of_this_one(tmp_path):
    found, index = searched(tmp_path, ["a bad", "a b"], lambda text: "bad" in text, branches=True)
    assert (index, found.part.span.line) == (None, 2)
    assert "this branch lacks" in found.caveats[0]


def test_two_changes_that_harm_only_together_are_both_named(tmp_path):
    versions = ["a b c d", "one b c d", "one b x d", "one b x two"]
    found, index = searched(tmp_path, versions, lambda text: "one" in text and "two" in text)
    assert (index, found.part.span.line, [part.span.line for part in found.needs]) == (3, 4, [1])


def test_two_that_each_do_harm_must_both_go(tmp_path):
    found, _ = searched(tmp_path, ["a b c", "bad x bad"], lambda text: "bad" in text)
    assert [part.span.line for part in (found.part, *found.also)] == [1, 3]


@pytest.mark.parametrize("bad", ["--lr -3", "drop=0.9", "--fast"])
def test_one_argument_among_several(tmp_path, bad):
    (path := tmp_path / "empty").touch()
    after = Change(arguments=("--lr", "-3", "drop=0.9", "--fast", "--name", "a=b"))
    pair = [SimpleNamespace(change=side) for side in (Change(), after)]
    judge = ByText(str(path), lambda text: bad in text, [pair])
    assert culprit_of(judge, (), str(tmp_path)).part.text == bad
