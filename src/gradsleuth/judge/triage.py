"""Folds symptoms under their causes, and ranks what is left."""

import functools
from collections.abc import Iterable, Sequence
from dataclasses import replace

from gradsleuth.findings import SEVERITIES, Finding
from gradsleuth.rules.catalogue import catalogue
from gradsleuth.rules.rule import STAGES, Harm

# Sampling is sparse, so a cause may be dated a little after the effect that it had.
SLACK_STEPS = 5
SLACK_SHARE = 0.5


@functools.cache
def effects_of(name: str) -> frozenset[str]:
    """The rules whose findings this one's can bring about, or pass for."""
    cause = catalogue()[name]
    later = STAGES[STAGES.index(cause.stage) + 1 :]
    direct = frozenset(cause.explains).union(
        rule.name
        for rule in catalogue().values()
        if rule.stage in later and rule.harms and rule.harms in cause.harms
    )
    return direct.union(*map(effects_of, direct))


def accounts_for(name: str, harm: Harm) -> bool:
    """Whether a finding of this rule says why a run came to this harm."""
    rules = [catalogue()[rule] for rule in (name, *effects_of(name))]
    if harm is Harm.VALIDATION:
        # Whatever spoils the training spoils the validation too. To say that it is bad is no cause.
        restates = rules[0].stage == "symptom" and rules[0].harms is harm and not rules[0].explains
        return any(rule.harms for rule in rules) and not restates
    return rules[0].stage != "symptom" and any(harm in rule.harms for rule in rules)


def fold(findings: Iterable[Finding]) -> list[Finding]:
    """Keep the causes, each with the names of what it explains, and with the worst severity."""
    candidates = merge(findings)
    return [
        _folded(cause, [effect for effect in candidates if _explains(cause, effect)])
        for cause in candidates
        if not any(_explains(other, cause) for other in candidates)
    ]


def _folded(cause: Finding, effects: Sequence[Finding]) -> Finding:
    for lead in effects:
        if _is_second_name(lead, cause) and not _is_mended(cause):
            cause = replace(cause, help=lead.help, proof=lead.proof)
    return replace(
        cause,
        severity=min((f.severity for f in (cause, *effects)), key=SEVERITIES.index),
        explains=tuple(dict.fromkeys([*cause.explains, *(effect.rule for effect in effects)])),
    )


def merge(findings: Iterable[Finding]) -> list[Finding]:
    """One finding per rule and line, however many folds, optimizers or ranks showed it."""
    merged: dict[tuple[object, ...], Finding] = {}
    for finding in sorted(findings, key=lambda f: (SEVERITIES.index(f.severity), f.step)):
        first = merged.setdefault(key := (finding.rule, finding.file, finding.line), finding)
        merged[key] = replace(
            first,
            ranks=tuple(sorted({*first.ranks, *finding.ranks})),
            fit=first.fit if first.fit == finding.fit else None,
        )
    return list(merged.values())


def _is_mended(finding: Finding) -> bool:
    return finding.verdict == "confirmed" and bool(finding.proof and finding.proof.diff)


def _is_second_name(lead: Finding, known: Finding) -> bool:
    """A lead's edit took away a fault that has an edit of its own, or was proven on that line."""
    return (
        lead.likelihood < known.likelihood == 1
        and known.rule in lead.explains
        and known.verdict == "confirmed"
        and catalogue()[known.rule].stage == "fact"
        and (_is_mended(known) or (known.file, known.line) == (lead.file, lead.line))
    )


def _explains(cause: Finding, effect: Finding) -> bool:
    if _is_second_name(cause, effect) or _is_second_name(effect, cause):
        return _is_second_name(effect, cause)
    if cause.verdict == "confirmed" and effect.rule in cause.explains:
        # Its edit took the other away. Of two names for one fault, one stays.
        return cause.rule not in effect.explains or cause.rule < effect.rule
    if effect.verdict == "confirmed" and cause.rule in effect.explains:
        return False
    rules = catalogue()
    spilt = rules[cause.rule].spills_over and rules[effect.rule].stage == "symptom"
    return (
        effect.rule in effects_of(cause.rule)
        and (cause.severity != "note" or effect.severity == "note")
        and (spilt or None in (cause.fit, effect.fit) or cause.fit == effect.fit)
        and cause.step <= (1 + SLACK_SHARE) * effect.step + SLACK_STEPS
    )


def rank(findings: Iterable[Finding], order: Sequence[str]) -> list[Finding]:
    """The most important first: by severity, then what ended the run, then by `order` of rules."""
    return sorted(
        findings,
        key=lambda f: (
            SEVERITIES.index(f.severity),
            not f.evidence.get("crashed"),
            order.index(f.rule),
            f.step,
        ),
    )
