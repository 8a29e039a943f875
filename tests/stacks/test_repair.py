"""`fix`, and with it `diagnose`, on scripts whose loop belongs to a framework."""

import pytest
from launching import sleuth
from planting import planted, watched

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    ("program", "right", "wrong", "rule"),
    [
        ("lightning_module.py", '"epoch"', '"step"', "scheduler-too-fast"),
        ("trainer_lm.py", "learning_rate=1e-2", "learning_rate=5.0", "lr-too-high"),
    ],
    ids=["lightning", "trainer"],
)
def test_the_setting_is_mended(program, right, wrong, rule, tmp_path):
    script = planted(tmp_path, program, {right: wrong})
    done = sleuth(tmp_path, "fix", "--allow-unconfined", "--write", script.name)
    assert [found for found, _ in done.found] == [rule], done.stderr
    assert wrong not in script.read_text(), done.stderr
    assert watched(script)[0].findings == ()
