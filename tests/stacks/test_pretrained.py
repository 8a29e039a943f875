"""The example that fine-tunes distilgpt2. It downloads the model on first use."""

import pytest
from launching import TESTS
from planting import planted, source_line, watched

pytestmark = pytest.mark.slow

EXAMPLE = TESTS.parent / "examples" / "lora_finetune.py"
SHORT = {"num_train_epochs=4": "max_steps=8"}
MASKED = "ids.masked_fill(mask == 0, -100)"


def test_the_example_is_quiet_and_learns_to_stop(tmp_path):
    result, reply = watched(planted(tmp_path, EXAMPLE))
    assert result.findings == ()
    assert result.checks["eos-masked-from-loss"].status == "passed"
    assert reply.endswith("<|endoftext|>'")


def test_a_tiny_rate_on_pretrained_weights_is_no_fault(tmp_path):
    changes = {"learning_rate=2e-3": "learning_rate=2e-5", "size=8": "size=4"}
    result, _ = watched(planted(tmp_path, EXAMPLE, changes))
    assert result.steps >= 60
    assert result.findings == ()


@pytest.mark.parametrize(
    ("changes", "rule", "line"),
    [
        (
            {"(mask == 0,": "(ids == tokenizer.pad_token_id,"},
            "eos-masked-from-loss",
            "ids == tokenizer.pad_token_id",
        ),
        ({MASKED: f"{MASKED}.roll(-1, 1)"}, "labels-shifted-twice", ".roll("),
        ({"(mask == 0,": "(mask >= 0,"}, "all-labels-masked", "data_collator=collate"),
    ],
    ids=["end-masked", "shifted", "all-masked"],
)
def test_a_planted_mistake_is_found(changes, rule, line, tmp_path):
    script = planted(tmp_path, EXAMPLE, SHORT | changes)
    findings = watched(script)[0].findings
    assert [finding.rule for finding in findings] == [rule]
    assert line in source_line(script, findings[0].line)
