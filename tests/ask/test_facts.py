"""What speaks for an edit, or against it, apart from its score."""

import pytest
from compare.auditing import TENSORS, audited, edited

from gradsleuth.ask import facts

SPLIT = "model = nn"
FIGURE = "(logits.argmax(1) == answers).float().mean()"


def pair(*replacements):
    return audited(TENSORS), audited(edited(TENSORS, *replacements))


@pytest.mark.parametrize(
    ("old", "new", "is_easier"),
    [
        (SPLIT, f"y_val = 3 - y_val\n{SPLIT}", False),
        (SPLIT, f"y_val = y_val // 3\n{SPLIT}", True),
        (SPLIT, f"x_val, y_val = x_val[:60], y_val[:60]\n{SPLIT}", True),
        ("    acc = ", "    y_val = model(x_val).detach().argmax(1)\n    acc = ", True),
    ],
    ids=["renumbered", "merged", "fewer", "its own answers"],
)
def test_labels_that_are_easier_to_meet(old, new, is_easier):
    assert facts.is_easier(pair(old, new)) == is_easier


def test_a_figure_is_mended_only_towards_ours():
    honest, flattering = pair(FIGURE, f"{FIGURE}.add(0.4)")
    [proof] = facts.figures_mended((flattering, honest))
    assert proof.before == pytest.approx(proof.after + 0.4)
    assert not list(facts.figures_mended((honest, flattering)))


def test_a_leak_is_ended_only_by_the_edit_that_takes_it_out():
    honest, leaky = pair(SPLIT, f"x_train, y_train = X, y\n{SPLIT}")
    assert "trains on" in next(facts.leaks_ended((leaky, honest)))
    assert not list(facts.leaks_ended((honest, leaky)))
