"""`compare` from start to end: execute both sides, take seeds, and find the culprit."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from gradsleuth.compare.culprit import Judge, culprit_of
from gradsleuth.compare.divergence import by_the_losses, digests, divergence_of
from gradsleuth.compare.noise import MAX_SEEDS
from gradsleuth.compare.notes import how_they_were_run, notes_on
from gradsleuth.compare.verdict import differences, outcome_of, ranked, verdict_of
from gradsleuth.diagnose.curves import curves_of
from gradsleuth.findings import Finding
from gradsleuth.judge.compared import Compared, Difference, Tampering
from gradsleuth.judge.result import Result
from gradsleuth.messages.phrases import count
from gradsleuth.rerun.comparison import Pair
from gradsleuth.rerun.execution import Change, Execution
from gradsleuth.rerun.executor import Executor
from gradsleuth.rerun.fairness.rows import seedings
from gradsleuth.rerun.fairness.scored import sides_of
from gradsleuth.rerun.fairness.tampering import leaks_by_experiment, new_leaks, tampering
from gradsleuth.rerun.trial import Terms, Trial, with_another_seed
from gradsleuth.rerun.versions import Commit

_SIDES = ("before", "after")


@dataclass(frozen=True)
class Request:
    before: Change
    after: Change
    # Those that lead from the one to the other, where that is the question.
    commits: tuple[Commit, ...] = ()
    # Exactly so many, and not as many as the answer needs.
    seeds: int | None = None


def compare(executor: Executor, request: Request) -> tuple[Execution, Compared]:
    """The "after" side's execution with the script's own seeds, and how it compares."""
    pair = before, after = _traced(executor, request.before), _traced(executor, request.after)
    names = (request.before.description, request.after.description)
    if not (before.works and after.works):
        return after, _failed(executor, pair, names)
    if after.cut_off:
        reason = f"the after side was cut off, as {executor.why_spent}"
        return after, Compared("inconclusive", names, reason=reason)
    altered = tampering(before, after)
    divergence, chance = divergence_of(executor, pair)
    if divergence is not None and divergence.span is None and divergence.what.startswith("printed"):
        divergence = replace(divergence, span=next((one.span for one in altered), None))
    identical = divergence is None and bool(digests(before))
    pairs = (
        [pair]
        if identical and not request.seeds
        else _over_seeds(executor, pair, altered, request.seeds)
    )
    found = differences(pairs, altered, is_last=True)
    outcome = "same" if identical else outcome_of(found)
    if outcome == "better" and not altered:
        altered = leaks_by_experiment(executor, before, after)
    both = sides_of(*pair)
    reseeded = chance is not None or (both is not None and seedings(both[0]) != seedings(both[1]))
    compared = replace(
        _summed_up(pairs, names, altered),
        verdict="same" if identical else verdict_of(outcome, altered, reseeded),
        differences=ranked(found, outcome),
        divergence=divergence,
        identical=identical,
        chance=chance,
    )
    if compared.verdict == "inconclusive" and found and not executor.can_afford(2):
        compared = replace(compared, reason=f"no further seed was taken, as {executor.why_spent}")
    if compared.verdict == "worse":
        executor.progress.say("it is worse, so the changes are taken back in turn")
        judge = Judge(executor, pairs, compared.differences[0])
        compared = replace(compared, culprit=culprit_of(judge, request.commits, after.result.root))
    return after, compared


def compare_saved(before: Execution, after: Execution) -> Compared:
    """One pair of runs has no spread, so only a clear gap settles anything."""
    pair, names = (before, after), (before.change.description, after.change.description)
    if not (before.works and after.works):
        return _failed(None, pair, names)
    altered, divergence = tampering(*pair), by_the_losses(pair)
    altered = altered or list(new_leaks(before.result, after.result))
    found = differences([pair], altered, is_last=True)
    outcome = outcome_of(found) if found or divergence else "same"
    compared = replace(
        _summed_up([pair], names, altered),
        verdict=verdict_of(outcome, altered, reseeded=False),
        differences=ranked(found, outcome),
        divergence=divergence,
    )
    compared = replace(compared, notes=(*compared.notes, *how_they_were_run(pair)))
    if compared.verdict == "inconclusive" and found:
        return replace(compared, reason="two saved runs cannot show how much a seed would change")
    return compared


def _traced(executor: Executor, change: Change) -> Execution:
    executor.progress.say(f"executing {change.description}")
    traced = executor.execute(change, traced=True, audited=True)
    if not traced.result.status or not executor.can_afford():
        return traced
    # A script that reads its own bytecode fails only when it is traced.
    plain = executor.execute(change, audited=True)
    return plain if plain.works else traced


def _over_seeds(
    executor: Executor, first: Pair, altered: Sequence[Tampering], seeds: int | None
) -> list[Pair]:
    made, pairs = Trial(Terms(audited=True), (first,)), [first]
    # Where the training is the same to the bit, a clear gap cannot be the seed's.
    is_alike = digests(first[0]) == digests(first[1]) != ()
    while len(made.pairs) < (seeds or MAX_SEEDS) and executor.can_afford(2):
        if not seeds and _is_enough(differences(pairs, altered, is_last=is_alike), altered):
            break
        executor.progress.say(f"both sides again, on seed {len(made.pairs) + 1}")
        made = with_another_seed(executor, made)
        fresh = made.pairs[-1]
        is_repeat = all(digests(fresh[side]) == digests(first[side]) != () for side in (0, 1))
        if is_repeat or any(not side.works or side.cut_off for side in fresh):
            break
        pairs.append(fresh)
    return pairs


def _is_enough(found: Sequence[Difference], altered: Sequence[Tampering]) -> bool:
    if not found or outcome_of(found) != "inconclusive":
        return True
    # With its measure altered, a side can only be worse or not comparable.
    is_altered = bool({one.kind for one in altered} - {"split"})
    return is_altered and not any(one.leaning == "worse" for one in found)


def _summed_up(
    pairs: Sequence[Pair], names: tuple[str, str], altered: Sequence[Tampering]
) -> Compared:
    before, after = (side.result for side in pairs[0])
    has_figures = bool(differences(pairs[:1], altered, is_last=True))
    return Compared(
        "inconclusive",
        names,
        reason=""
        if has_figures
        else "the two sides have no figure in common; --metric can name one",
        tampering=tuple(altered),
        came=tuple(_only_in(after, before)),
        went=tuple(_only_in(before, after)),
        curves=curves_of(None, before, after),
        notes=tuple(notes_on(pairs[0])),
    )


def _only_in(one: Result, other: Result) -> Iterator[Finding]:
    known = {rule for finding in other.findings for rule in (finding.rule, *finding.explains)}
    return (finding for finding in one.findings if finding.rule not in known)


def _failed(executor: Executor | None, pair: Pair, names: tuple[str, str]) -> Compared:
    reasons, crashed = [], []
    for side, execution in zip(_SIDES, pair, strict=True):
        result = execution.result
        if executor is not None and executor.interrupted.is_set():
            return Compared("inconclusive", names, reason="it was interrupted")
        if result.status:
            crashed.append(side)
            crash = next((run.crash for run in result.runs if run.crash), None)
            error = execution.last_error if execution.stderr or not crash else crash.kind
            after = f" after {count(result.steps, 'step')}" * bool(result.steps)
            reasons.append(f"the {side} side crashed{after}, with {error}")
        elif not result.steps:
            late = " before the budget ran out" * execution.cut_off
            reasons.append(f"the {side} side made no weight update{late}")
    came = tuple(_only_in(pair[1].result, pair[0].result))
    return Compared(
        "not-comparable", names, reason="; ".join(reasons), crashed=tuple(crashed), came=came
    )
