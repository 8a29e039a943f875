"""`fix --ask`: the suggestions that held up, and then gradsleuth's own edits for what is left."""

import contextlib

from gradsleuth.ask.hunks import Unusable
from gradsleuth.ask.loop import Assistant, ask, tested
from gradsleuth.ask.patches import patch_of
from gradsleuth.ask.replies import Proposal
from gradsleuth.diagnose.acceptance import Assessment
from gradsleuth.diagnose.changes import change_of
from gradsleuth.diagnose.fix import Outcome, Repair, Version, fix, mended
from gradsleuth.findings import Asked, Hypothesis
from gradsleuth.rerun.execution import Execution
from gradsleuth.rerun.executor import Executor
from gradsleuth.rules.assistant.suggested_change import finding_of, suggested_change

# The share of the budget that a slow or hung command cannot take from gradsleuth's own edits.
OWN_SHARE = 0.3


def fix_with(
    executor: Executor, baseline: Execution, assistant: Assistant
) -> tuple[Outcome, Asked]:
    """Tuning is the user's choice, so it is left out of the patch."""
    with executor.keeping_back(OWN_SHARE):
        asked = ask(executor, baseline, assistant)
    config, version = executor.config, Version(baseline)
    is_wanted = config.selects(suggested_change.name) and not config.ignores(suggested_change.name)
    with executor.sealed():
        for one in asked.hypotheses:
            if one.is_alarm and is_wanted:
                with contextlib.suppress(Unusable, OSError):  # The user has changed the file since.
                    version = _on_top(executor, version, one, assistant)
        if version.repairs:
            return mended(executor, version), asked
    return fix(executor, baseline), asked


def _on_top(executor: Executor, version: Version, one: Hypothesis, assistant: Assistant) -> Version:
    """Two diffs may mend the same fault, so each after the first must prove itself again."""
    if version.repairs:
        one = tested(executor, version, Proposal(one.reason, one.diff), assistant)
    if not one.is_alarm or one.proof is None:
        return version
    patch = patch_of(one.diff, version.execution.result, version.patch.texts)
    repair = Repair(finding_of(one), patch, Assessment(True, one.outcome, one.proof, ""))
    whole = patch.after(version.patch)
    after = executor.execute(change_of(whole), experiments=True)
    return Version(after, (*version.repairs, repair), whole)
