"""Which commit, and which hunk or argument of it, made the result worse."""

import math
import shlex
import statistics
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from gradsleuth.compare.hunks import Edits, Hunk, Versions
from gradsleuth.compare.measures import measured
from gradsleuth.compare.narrowing import fewest, first_bad
from gradsleuth.judge.compared import Culprit, Difference, Part
from gradsleuth.messages.errors import UsageError
from gradsleuth.messages.phrases import count, listed
from gradsleuth.rerun.comparison import Pair
from gradsleuth.rerun.execution import Change
from gradsleuth.rerun.executor import Executor
from gradsleuth.rerun.versions import Commit, edits_of_revision
from gradsleuth.trace.masking import masked_command

# A version is judged on one seed if it lands this far from the middle, as a share of the gap.
SURE = 0.25
MAX_SEEDS = 3


@dataclass
class Judge:
    """Says of a version whether its figure is nearer that of the worse side."""

    executor: Executor
    pairs: Sequence[Pair]
    difference: Difference
    # The figure of the version that was judged last.
    figure: float = math.nan
    is_spent: bool = field(default=False, init=False)

    def is_bad(self, change: Change) -> bool | None:
        """None if it does not run, or there is no time left."""
        name, places, values = self.difference.measure, list[float](), list[float]()
        first = self.pairs[0][0]
        for pair in self.pairs[:MAX_SEEDS]:
            if not self.executor.can_afford():
                self.is_spent = self.is_spent or not places
                break
            execution = self.executor.execute(change, seed=pair[0].seed, audited=True)
            ends = measured(pair, first).get(name)
            found = measured((pair[0], execution), first).get(name) if execution.works else None
            if ends is None or found is None or execution.cut_off:
                break
            values.append(found[1].value)
            places.append(_place(ends[0].value, ends[1].value, values[-1], ends[0].kind == "loss"))
            if abs(statistics.fmean(places) - 0.5) >= SURE:
                break
        self.figure = statistics.fmean(values) if values else math.nan
        return statistics.fmean(places) > 0.5 if places else None


def _place(good: float, bad: float, value: float, is_loss: bool) -> float:
    """0 at the good side's figure, and 1 at the bad side's."""
    if not math.isfinite(value) or not math.isfinite(bad):
        return float(not math.isfinite(value))
    if is_loss and min(good, bad, value) > 0:
        good, bad, value = map(math.log, (good, bad, value))
    return (value - good) / (bad - good) if bad != good else 0.5


def culprit_of(judge: Judge, commits: Sequence[Commit], root: str) -> Culprit | None:
    before, after = (side.change for side in judge.pairs[0])
    if after.arguments:
        return _among_arguments(judge, after.arguments)
    history, edits = _history(commits, root, before.edits, after.edits)

    def is_bad(index: int) -> bool | None:
        commit = history[index]
        assert commit is not None
        try:
            edits[index] = edits_of_revision(commit.hash, root)
        except UsageError:
            return None
        return judge.is_bad(Change(f"commit {commit.hash[:8]}", edits[index]))

    good, bad = first_bad(len(history), is_bad)
    versions = Versions(edits[good], edits[bad])
    if not (hunks := versions.hunks()):
        return None
    found = _to_take_back(judge, versions, hunks)
    commit = _author(history, good, bad, edits, found[0])
    caveats = []
    if commit is not None and not good and not _is_made_by(commit, found[0], edits[bad], root):
        commit = None
        caveats.append("No commit since made it: the revision has a change that this branch lacks.")
    first, *also = (versions.part(hunk, after.edits) for hunk in found)
    culprit = Culprit(first, commit.hash if commit else None, commit.subject if commit else "")
    if judge.is_spent:
        others = f" It may as well be one of {count(len(also), 'other hunk')}." * bool(also)
        caveats.append(_ended_early(judge) + others)
    else:
        reverted = _figure_without(judge, versions, found, after.edits)
        needs = _partners(judge, Versions(before.edits, edits[bad]), found, after.edits)
        culprit = replace(culprit, reverted=reverted, also=tuple(also), needs=needs)
        if reverted is None:
            caveats.append("Taking it back from today's files was not seen to restore the figure.")
    if unjudged := [one.hash[:8] for one in history[good + 1 : bad] if one]:
        caveats.append(
            f"{count(len(unjudged), 'commit')} just before could not be judged: {listed(unjudged)}."
        )
    return replace(culprit, caveats=tuple(caveats))


def _ended_early(judge: Judge) -> str:
    return f"The search ended early, as {judge.executor.why_spent}."


def _history(
    commits: Sequence[Commit], root: str, before: Edits, after: Edits
) -> tuple[list[Commit | None], dict[int, Edits]]:
    """None stands for the "before" side, and for changes that are not committed."""
    history: list[Commit | None] = [None, *commits]
    if not commits or Versions(edits_of_revision("HEAD", root), after).hunks():
        history.append(None)
    return history, {0: before, len(history) - 1: after}


def _author(
    history: list[Commit | None], good: int, bad: int, edits: dict[int, Edits], hunk: Hunk
) -> Commit | None:
    """Of the commits that do not run, the first that has the hunk; or else the first bad one."""
    for index in range(good + 1, bad):
        if index in edits and not any(
            _overlap(hunk, h) for h in Versions(edits[index], edits[bad]).hunks()
        ):
            return history[index]
    return history[bad]


def _is_made_by(commit: Commit, hunk: Hunk, bad: Edits, root: str) -> bool:
    try:
        parent = edits_of_revision(f"{commit.hash}^", root)
    except UsageError:
        return True
    return any(_overlap(hunk, own) for own in Versions(parent, bad).hunks())


def _overlap(one: Hunk, other: Hunk) -> bool:
    """In the new version, which the two share."""
    if one.path != other.path or one.new is None or other.new is None:
        return one.path == other.path
    if not (one.new and other.new):
        return one.new.start <= other.new.stop and other.new.start <= one.new.stop
    return one.new.start < other.new.stop and other.new.start < one.new.stop


def _to_take_back(judge: Judge, versions: Versions, hunks: list[Hunk]) -> list[Hunk]:
    """The fewest hunks without which the figure is good. One that adds code comes first."""

    def cures(some: Sequence[Hunk]) -> bool:
        rest = versions.with_only([hunk for hunk in hunks if hunk not in some])
        return judge.is_bad(Change(f"without {count(len(some), 'hunk')}", rest)) is False

    return sorted(fewest(hunks, cures), key=lambda hunk: not hunk.new)


def _figure_without(
    judge: Judge, versions: Versions, found: list[Hunk], after: Edits
) -> float | None:
    """That of the "after" side with these hunks alone taken back, if it is good again."""
    rest = versions.with_only([hunk for hunk in versions.hunks() if hunk not in found])
    undone = Versions(rest, after)
    later = Versions(versions.new, after)
    places = [_carried(hunk, later) for hunk in found]
    kept = [hunk for hunk in undone.hunks() if not any(_overlap(hunk, one) for one in places)]
    is_bad = judge.is_bad(Change("with the culprit taken back", undone.with_only(kept)))
    return judge.figure if is_bad is False else None


def _carried(hunk: Hunk, later: Versions) -> Hunk:
    if hunk.new is None:
        return hunk
    start = later.moved(hunk.path, hunk.new.start)
    stop = later.moved(hunk.path, hunk.new.stop - 1) + 1 if hunk.new else start
    return replace(hunk, new=range(start, max(start, stop)))


def _partners(judge: Judge, whole: Versions, found: list[Hunk], after: Edits) -> tuple[Part, ...]:
    """The other changes without which the culprit does no harm."""
    hunks = whole.hunks()
    own = [hunk for hunk in hunks if any(_overlap(hunk, one) for one in found)]
    others = [hunk for hunk in hunks if hunk not in own]

    def is_bad(some: Sequence[Hunk]) -> bool | None:
        description = f"the culprit with {count(len(some), 'other hunk')}"
        return judge.is_bad(Change(description, whole.with_only([*own, *some])))

    if not others or is_bad([]) is not False:
        return ()
    needed = fewest(others, lambda some: bool(is_bad(some)))
    return () if judge.is_spent else tuple(whole.part(hunk, after) for hunk in needed)


def _among_arguments(judge: Judge, arguments: Sequence[str]) -> Culprit:
    """An option and the values after it stay together, and so does `name=value`."""
    groups: list[list[str]] = []
    for word in arguments:
        is_option = word.startswith("-") and not word[1:2].isdigit() and word[1:2] != "."
        follows = bool(groups) and groups[-1][0].startswith("-") and "=" not in groups[-1][0]
        if follows and not is_option and ("=" not in word or len(groups[-1]) == 1):
            groups[-1].append(word)
        else:
            groups.append([word])
    places = range(len(groups))

    def is_bad(kept: Sequence[int]) -> bool | None:
        words = tuple(word for place in sorted(kept) for word in groups[place])
        return judge.is_bad(Change(f"with {count(len(kept), 'argument')}", arguments=words))

    found = fewest(places, lambda some: is_bad([p for p in places if p not in some]) is False)
    others = [place for place in places if place not in found]
    reverted = judge.figure if is_bad(others) is False else None
    is_alone = not others or is_bad(found) is not False
    needed = [] if is_alone else fewest(others, lambda some: bool(is_bad([*found, *some])))
    (first, *also), needs = (
        [Part(shlex.join(masked_command(groups[p]))) for p in some] for some in (found, needed)
    )
    caveats = (_ended_early(judge),) if judge.is_spent else ()
    return Culprit(first, reverted=reverted, also=tuple(also), needs=tuple(needs), caveats=caveats)
