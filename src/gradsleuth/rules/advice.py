"""Restates a finding in the terms of the framework that runs the loop.

The user of such a framework writes no `step` or `backward`, so a finding about them would point
at `trainer.fit(...)`, and advise calls that have no place in the script.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace

from gradsleuth.analysis.run import Run
from gradsleuth.findings import Finding, Span
from gradsleuth.source import search
from gradsleuth.source.code import Code


@dataclass(frozen=True)
class Framework:
    # The user's line calls into one of these.
    packages: tuple[str, ...]
    # The call that takes its settings, for one that the script has left at its default.
    settings: str = ""
    # Where a finding belongs that has no place of its own.
    places: tuple[str, ...] = ()


LIGHTNING = Framework(("lightning", "pytorch_lightning"), "Trainer", ("training_step",))
TRAINER = Framework(("transformers", "trl"), "TrainingArguments")
SKORCH = Framework(("skorch", "sklearn"))
STABLE_BASELINES = Framework(("stable_baselines3", "sb3_contrib"))
_FRAMEWORKS = (LIGHTNING, TRAINER, SKORCH, STABLE_BASELINES)
# In `Advice.help`, this stands for the rule's own remedy.
OWN = "{}"


@dataclass(frozen=True)
class Advice:
    framework: Framework
    help: str = OWN
    # Where to point in place of the call that starts the loop: the first keyword, key or method
    # of these that the script has exactly once.
    at: tuple[str, ...] = ()
    # The remedy holds also where the rule has found a line of the user's own.
    always: bool = False


def restated(finding: Finding, advice: Iterable[Advice], run: Run, code: Code) -> Finding:
    training = run.training(finding.fit) or run.main_training
    site = training.optimizer.step_site if training else 0
    framework = next((known for known in _FRAMEWORKS if run.via(site) in known.packages), None)
    loop = code.at(site)
    # With Fabric, or manual optimization, the loop is the user's own after all.
    if framework is None or loop is None or code.receiver(loop, "step", ""):
        return finding
    own, span = next((a for a in advice if a.framework is framework), None), finding.span
    at_loop = span is None or (span.file, span.line) == (loop.file, loop.line)
    if own is not None and (at_loop or own.always):
        finding = replace(finding, help=own.help.replace(OWN, finding.help))
    place = _place(framework, own, code) if at_loop else None
    if place is None:
        return finding
    related = [other for other in finding.related if other.line != place.line]
    return replace(finding, span=place, related=tuple(related))


def _place(framework: Framework, advice: Advice | None, code: Code) -> Span | None:
    for name in (*(advice.at if advice else ()), *framework.places):
        if found := search.setting(code, name) or search.definition(code, name):
            return found
    return search.call_of(code, framework.settings) if advice and framework.settings else None
