"""`--ask` from start to end: brief the command, try each diff, and tell it the results."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from gradsleuth.ask.brief import brief_of, censor_for
from gradsleuth.ask.command import NoReply, reply_to
from gradsleuth.ask.hunks import Unusable
from gradsleuth.ask.judging import judged
from gradsleuth.ask.patches import patch_of, spans_of
from gradsleuth.ask.replies import Proposal, proposals_in
from gradsleuth.diagnose.changes import change_of
from gradsleuth.diagnose.fix import Version
from gradsleuth.findings import Asked, Hypothesis
from gradsleuth.messages.errors import UsageError
from gradsleuth.messages.phrases import count
from gradsleuth.report.diffs import diff_text
from gradsleuth.rerun.execution import Execution
from gradsleuth.rerun.executor import Executor
from gradsleuth.rerun.trial import OutOfBudget

# Each round may cost the user money, and a model seldom finds in a fourth what it missed in three.
MAX_ROUNDS = 3
# Of one reply. The more are tried, the likelier is a gain by chance.
MAX_DIFFS = 10
# However little of the budget is left, the command gets this long.
MIN_WAIT_S = 5.0
MAX_WHY, MAX_DIFF = 400, 20_000


@dataclass(frozen=True)
class Assistant:
    # With none, the brief is made and not sent.
    words: tuple[str, ...]
    # Is given each brief before it is sent.
    on_brief: Callable[[str], None] = lambda brief: None
    # Says whether a diff may be executed.
    consents: Callable[[str], bool] = lambda diff: True


def ask(executor: Executor, baseline: Execution, assistant: Assistant) -> Asked:
    """It ends with the round that finds a fault, or that brings nothing new."""
    tried: list[Hypothesis] = []
    for number in range(1, MAX_ROUNDS + 1):
        assistant.on_brief(brief := brief_of(baseline, tried))
        if not assistant.words or executor.interrupted.is_set():
            break
        size = count(len(brief.encode(errors="replace")), "byte")
        executor.progress.say(f"asking {assistant.words[0]}, with a brief of {size}")
        try:
            proposals = _proposals(executor, assistant, brief, is_first=not tried)
        except NoReply as why:
            return Asked(tuple(tried), (f"The command of --ask {why}. The rest stands.",))
        known = {one.diff for one in tried}
        fresh = [*{one.diff: one for one in proposals if one.diff[:MAX_DIFF] not in known}.values()]
        with executor.sealed():
            for proposal in fresh[:MAX_DIFFS]:
                one = tested(executor, Version(baseline), proposal, assistant)
                executor.progress.say(f"suggestion {len(tried) + 1}: {one.verdict}")
                tried.append(replace(one, round=number))
        if len(fresh) > MAX_DIFFS:
            problem = f"Of the {len(fresh):,} diffs in one reply, only {MAX_DIFFS} were tried."
            return Asked(tuple(tried), (problem,))
        if not fresh or any(one.is_alarm for one in tried) or not executor.can_afford(2):
            break
    return Asked(tuple(tried))


def _proposals(
    executor: Executor, assistant: Assistant, brief: str, is_first: bool
) -> list[Proposal]:
    seconds = max(executor.seconds_left, MIN_WAIT_S)
    reply = reply_to(brief, assistant.words, seconds, executor.interrupted)
    proposals = list(proposals_in(reply))
    if is_first and not proposals:
        said = " ".join(reply.split())
        cut = said if len(said) <= MAX_WHY else f"{said[:MAX_WHY]}..."
        raise NoReply(f'proposed no diff, and said: "{cut}"' if said else "said nothing")
    return proposals


def tested(
    executor: Executor, version: Version, proposal: Proposal, assistant: Assistant
) -> Hypothesis:
    known = version.execution
    one = Hypothesis(proposal.reason, proposal.diff[:MAX_DIFF])
    try:
        patch = patch_of(proposal.diff, known.result, version.patch.texts)
        one, diff = replace(one, spans=spans_of(patch)), diff_text(patch, known.result.root)
        if not patch.texts:
            return replace(one, verdict="no-effect", why="it changes no code")
        if not assistant.consents(diff):
            why = "the script cannot be confined here, and there was no consent to run this diff"
            return replace(one, why=why)
        change = replace(change_of(patch.after(version.patch)), diff=diff)
        found = judged(executor, known, change, patch)
    except OutOfBudget as why:
        return replace(one, why=str(why))
    except (Unusable, OSError, UnicodeError, UsageError) as why:
        return replace(one, verdict="refused", why=str(why)[:MAX_WHY])
    error = censor_for(known.result).error(found.error, proposal.diff) if found.error else ""
    return replace(
        one,
        verdict=found.verdict,
        why=(found.why + error)[:MAX_WHY],
        proof=found.proof and replace(found.proof, diff=diff),
        outcome=found.outcome,
        tuning=found.tuning,
        clears=found.clears,
    )
