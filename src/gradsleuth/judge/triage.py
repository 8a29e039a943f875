"""Folds symptoms under their causes, and ranks what is left."""

import functools
from collections.abc import Iterable, Sequence
from dataclasses import replace

from gradsleuth.findings import SEVERITIES, Finding

_NO_LEARNING = ("loss-at-chance", "constant-prediction", "cannot-overfit")
_STALL = (*_NO_LEARNING, "lr-too-low", "vanishing-gradients", "dead-units", "saturated-units")
_BLOW_UP = ("lr-too-high", "exploding-gradients")
# What a wrong loss or wrong gradients can pass for.
_ANY_SIGNAL = (
    *_STALL,
    *_BLOW_UP,
    "batch-too-small",
    "weight-decay-too-high",
    "class-imbalance",
    "label-noise",
    "labels-misaligned",
)
_UNTRAINED = (*_ANY_SIGNAL, "evaluating-untrained-model", "init-too-small", "symmetric-init")
_POOR_VALIDATION = ("overfitting", "batchnorm-stats-mismatch")

# Each cause with what it can bring about. An effect's own effects follow, and there is no cycle.
EFFECTS: dict[str, tuple[str, ...]] = {
    "missing-zero-grad": (*_ANY_SIGNAL, "accumulation-unscaled", "accumulation-remainder"),
    "step-without-gradients": ("missing-step", "gradients-discarded", "clipping-ineffective"),
    "gradients-discarded": ("missing-step", "accumulation-remainder"),
    "missing-step": (*_UNTRAINED, "scheduler-never-stepped", "lr-collapsed", "graph-retained"),
    "accumulation-unscaled": _ANY_SIGNAL,
    "clipping-ineffective": ("exploding-gradients",),
    "optimizer-recreated": (*_BLOW_UP, "scheduler-never-stepped", "scheduler-too-slow"),
    "model-recreated": ("parameter-not-in-optimizer", "optimizer-recreated"),
    "grad-disabled": ("detached-graph",),
    "detached-graph": ("step-without-gradients", "input-ignored"),
    "unused-parameter": ("input-ignored",),
    "unregistered-module": ("parameter-not-in-optimizer", "device-mismatch"),
    "unregistered-tensor": ("parameter-not-in-optimizer", "device-mismatch"),
    "parameter-not-in-optimizer": ("step-without-gradients",),
    "checkpoint-not-loaded": ("evaluating-untrained-model", "lr-too-low", "loss-at-chance"),
    "training-in-eval-mode": (*_POOR_VALIDATION, *_ANY_SIGNAL),
    "validating-in-train-mode": ("batchnorm-stats-mismatch",),
    "batchnorm-stats-mismatch": ("overfitting",),
    "logits-as-probabilities": ("output-range",),
    "double-softmax": ("output-range",),
    "double-sigmoid": ("output-range", "unstable-sigmoid-bce"),
    "nll-without-log-softmax": ("output-range",),
    "unstable-sigmoid-bce": _ANY_SIGNAL,
    "target-format": ("degenerate-softmax", "device-mismatch"),
    "loss-broadcast": (*_ANY_SIGNAL, "batch-mixing"),
    "wrong-class-dimension": ("nll-without-log-softmax", "target-format", "batch-mixing"),
    "degenerate-softmax": ("init-too-small", "output-range", "unstable-sigmoid-bce"),
    "output-range": _ANY_SIGNAL,
    "plateau-on-train-loss": ("overfitting",),
    "plateau-wrong-mode": ("lr-collapsed",),
    "cosine-rebound": ("loss-spike",),
    "scheduler-too-fast": ("lr-collapsed", "cosine-rebound"),
    "scheduler-too-slow": ("lr-collapsed",),
    "scheduler-never-stepped": ("lr-collapsed",),
    "lr-collapsed": _STALL,
    "labels-shifted-twice": ("labels-misaligned", "label-noise", *_STALL),
    "all-labels-masked": ("non-finite", *_STALL),
    "wrong-gradient": _ANY_SIGNAL,
    "batch-mixing": (*_ANY_SIGNAL, "overfitting"),
    "input-ignored": _STALL,
    "labels-misaligned": ("label-noise",),
    "label-noise": ("overfitting", "loss-at-chance", "constant-prediction"),
    "non-finite-data": ("non-finite",),
    "unscaled-inputs": ("init-too-large", "init-too-small"),
    "unshuffled-data": (*_ANY_SIGNAL, *_POOR_VALIDATION),
    "batch-too-small": (*_BLOW_UP, "batchnorm-stats-mismatch"),
    "train-val-mismatch": _POOR_VALIDATION,
    "label-mapping-mismatch": _POOR_VALIDATION,
    "class-imbalance": ("constant-prediction", "loss-at-chance"),
    "symmetric-init": ("init-too-small", "init-too-large"),
    "init-too-small": _STALL,
    "init-too-large": (*_BLOW_UP, "unstable-sigmoid-bce"),
    "amp-missing-scaler": _STALL,
    "update-lost-to-rounding": _STALL,
    "weight-decay-too-high": _STALL,
    "lr-too-high": ("weight-decay-too-high", "exploding-gradients", "overfitting"),
    "exploding-gradients": ("non-finite", "loss-spike"),
    "loss-spike": _STALL,
    "non-finite": _STALL,
    "saturated-units": ("vanishing-gradients",),
    "dead-units": ("vanishing-gradients",),
    "vanishing-gradients": ("lr-too-low",),
    "lr-too-low": _NO_LEARNING,
    "cannot-overfit": ("constant-prediction",),
    "constant-prediction": ("loss-at-chance",),
}

# Sampling is sparse, so a cause may be dated a little after the effect that it had.
SLACK_STEPS = 5
SLACK_SHARE = 0.5


@functools.cache
def effects_of(rule: str) -> frozenset[str]:
    direct = EFFECTS.get(rule, ())
    return frozenset(direct).union(*map(effects_of, direct))


def fold(findings: Iterable[Finding]) -> list[Finding]:
    """Keep the causes, each with the names of the symptoms that it explains."""
    candidates = merge(findings)
    causes = [f for f in candidates if not any(_explains(other, f) for other in candidates)]
    return [
        replace(
            cause,
            explains=tuple(
                dict.fromkeys(
                    [*cause.explains, *(f.rule for f in candidates if _explains(cause, f))]
                )
            ),
        )
        for cause in causes
    ]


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


def _explains(cause: Finding, effect: Finding) -> bool:
    # An optimizer that never steps has no symptoms of its own. They show in one beside it.
    starved = cause.rule == "missing-step" and effect.rule in _NO_LEARNING
    return (
        effect.rule in effects_of(cause.rule)
        and (cause.severity != "note" or effect.severity == "note")
        and (starved or None in (cause.fit, effect.fit) or cause.fit == effect.fit)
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
