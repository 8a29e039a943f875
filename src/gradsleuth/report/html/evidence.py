"""Which of a run's charts shows each finding."""

# A rule's charts, best first. A rule that is not listed is shown by the loss.
SHOWN_BY: dict[str, tuple[str, ...]] = {
    **dict.fromkeys(
        (
            "cosine-rebound",
            "lr-collapsed",
            "plateau-on-train-loss",
            "plateau-wrong-mode",
            "scheduler-never-stepped",
            "scheduler-too-fast",
            "scheduler-too-slow",
        ),
        ("rate",),
    ),
    **dict.fromkeys(("lr-too-high", "lr-too-low"), ("sweep", "loss")),
    **dict.fromkeys(
        (
            "amp-missing-scaler",
            "clipping-ineffective",
            "detached-graph",
            "exploding-gradients",
            "grad-disabled",
            "missing-zero-grad",
            "unused-parameter",
            "vanishing-gradients",
        ),
        ("gradients", "loss"),
    ),
    **dict.fromkeys(("update-lost-to-rounding", "weight-decay-too-high"), ("updates", "loss")),
    **dict.fromkeys(("dead-units", "saturated-units"), ("idle", "activations")),
    **dict.fromkeys(
        ("init-too-large", "init-too-small", "unscaled-inputs"), ("activations", "loss")
    ),
    # These cost time or memory, or end the run, and no chart has anything to say of them.
    **dict.fromkeys(("device-mismatch", "graph-retained", "slow-transfer"), ()),
}


def charts_for(rule: str) -> tuple[str, ...]:
    return SHOWN_BY.get(rule, ("loss",))
