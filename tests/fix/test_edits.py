"""Each rule's edit, on the scripts that hold its fault."""

import pytest
from experiments.experimenting import experiment_on_script
from watching import SCRIPTS, watched_once

from gradsleuth.judge.apply import BUG, code_of
from gradsleuth.rules.catalogue import catalogue
from gradsleuth.rules.remedies import propose
from gradsleuth.source.project import Project

# Only the author can say what these meant, so the rule's advice stands alone.
ADVICE_ONLY = {
    "accuracy-contradicted/divided_by_the_training_rows",
    "constant-labels/wrong_name",
    "detached-graph/argmax",
    "eos-masked-from-loss/ignore_index",
    "evaluating-untrained-model/initial_weights_restored",
    "future-leak/centred_convolution",
    "label-mapping-mismatch/flipped_binary",
    "label-noise/random_flips",
    "label-noise/second_file_inverted",
    "non-finite-data/infinite_target",
    "plateau-on-train-loss/swapped_results",
    "target-format/crash_labels_from_one",
    "train-val-overlap/overlapping_slices",
    "train-val-overlap/oversampled_before_split",
    "train-val-overlap/sampled_from_the_whole_table",
    "train-val-overlap/validation_built_from_training_rows",
    "unused-parameter/raw_bias",
}
# Here the edit ends the finding and the model still does not learn, so `fix` would refuse it.
NOT_ENOUGH = {"dead-units/threshold_before_relu", "saturated-units/sum_pooling"}
# The mended script gives the rule nothing to judge, for this reason.
CANNOT_PASS = {
    "batch-too-small/batchnorm_on_pairs": "too short",
    "nll-without-log-softmax/scores_into_kl_div": "no loss was recognised",
    "nll-without-log-softmax/softmax_into_kl_div": "no loss was recognised",
    "overfitting/full_batch_regression": "validations with a loss",
    "overfitting/wide_net_few_rows": "too short",
    "symmetric-init/zeros_in_a_short_run": "too short",
}
EXPERIMENTS = SCRIPTS.parent / "experiments" / "scripts"
FAULTY = [
    script
    for script in sorted([*SCRIPTS.glob("*/fires_*.py"), *EXPERIMENTS.glob("*/fires_*.py")])
    if script.parent.name in catalogue() and catalogue()[script.parent.name].remedies
    # Its edits come from the value trace, and are tested in tests/flow.
    if script.parent.name != "labels-misaligned"
]


def name(path):
    return f"{path.parent.name}/{path.stem.removeprefix('fires_')}"


def judged(script, rule):
    if catalogue()[rule].family == "experiment":
        return experiment_on_script(script)[0], None
    watch, crash = watched_once(script)
    return watch._finished, crash


def first_patch(script, rule):
    result, _ = judged(script, rule)
    finding = next(finding for finding in result.findings if finding.rule == rule)
    run = result.main_run
    return next(propose(finding, run, Project(code_of(run))), None)


@pytest.mark.parametrize("script", FAULTY, ids=name)
def test_the_first_patch_leaves_a_script_that_runs_without_the_fault(script, tmp_path):
    rule = script.parent.name
    patch = first_patch(script, rule)
    if name(script) in ADVICE_ONLY:
        assert patch is None
        return
    assert patch is not None
    (mended := tmp_path / script.name).write_text(patch.texts[str(script)])

    result, crash = judged(mended, rule)

    assert crash is None
    assert result.steps > 0
    check = result.checks[rule]
    if check.status != "passed" and check.applies:
        assert CANNOT_PASS[name(script)] in check.reason
    assert not [check for check in result.checks.values() if BUG in check.reason]
    alarms = [(f.rule, f.seen) for f in result.findings if f.severity != "note"]
    assert bool(alarms) == (name(script) in NOT_ENOUGH), alarms
