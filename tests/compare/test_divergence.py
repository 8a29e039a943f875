"""Where two executions first differ."""

from types import SimpleNamespace

import pytest
from compare.auditing import TENSORS, audited, edited

from gradsleuth.compare.divergence import divergence_of

NO_TIME = SimpleNamespace(can_afford=lambda _: False)
STEP = "        optimizer.step()"


def first(*replacements):
    return divergence_of(NO_TIME, (audited(TENSORS), audited(edited(TENSORS, *replacements))))[0]


def test_a_refactoring_is_bit_identical():
    assert (
        first("model(xb), yb)", "model[2](model[:2](xb)), yb.clone())", "{acc:.3f}", "{acc:.4f}")
        is None
    )


@pytest.mark.parametrize(
    ("old", "new", "step", "what", "line"),
    [
        ("torch.manual_seed(0)", "torch.manual_seed(1)", 1, "initial weights of `0.weight`", 7),
        ("float32) * 5", "float32) * 4", 1, "training data", 10),
        ("nn.ReLU()", "nn.Tanh()", 1, "output of `Tanh`", 15),
        ("loss.backward()", "(loss * 2).backward()", 1, "output of `mul`", 30),
        ("lr=0.01", "lr=0.02", 1, "learning rate", 16),
        ("lr=0.01", "lr=0.01, weight_decay=0.5", 1, "update of `0.weight`", 16),
        ("range(3)", "range(2)", 9, "number of steps (12 and 8)", None),
        ("X[order[280:]], y", "X[order[280:]] / 2, y", 12, "held-out inputs", 14),
    ],
)
def test_the_first_difference_is_named(old, new, step, what, line):
    found = first(old, new)
    assert (found.step, found.what, found.span and found.span.line) == (step, what, line)
    assert not found.rounding


def test_rounding_is_told_from_a_real_change():
    assert first("float32) * 5", "float32) / 0.3 * 1.5").rounding
