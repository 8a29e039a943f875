"""What each rule declares about itself, and what it takes for one to pass."""

import ast
import re
from dataclasses import replace

import pytest
from reporting import HEALTHY, LOOP, MODEL, SETUP
from watching import watch_script

from gradsleuth.analysis.run import Run
from gradsleuth.analysis.store import Store
from gradsleuth.diagnose.checklist import LINES
from gradsleuth.experiments.values.inspector import Inspector
from gradsleuth.experiments.values.tracer import Tracer
from gradsleuth.probe import attach  # noqa: F401  It imports every hook and observer.
from gradsleuth.probe.hooks.base import Hook
from gradsleuth.probe.observer import Observer
from gradsleuth.probe.ops import graph
from gradsleuth.report.terminal import checks_line
from gradsleuth.rules.catalogue import catalogue
from gradsleuth.rules.rule import NotChecked, rule
from gradsleuth.source.code import Code
from gradsleuth.trace.process import Progress

RULES = catalogue().values()
CHARTS = {"loss", "rate", "sweep", "gradients", "updates", "idle", "activations"}
DROPOUT = SETUP + MODEL.replace("nn.ReLU()", "nn.ReLU(), nn.Dropout(0.1)")
UNVALIDATED = LOOP[: LOOP.index("    with torch.no_grad")]


@pytest.fixture
def result_of(tmp_path):
    def watched(source):
        (script := tmp_path / "train.py").write_text(source)
        watch, crash = watch_script(script)
        assert crash is None
        return watch._finished

    return watched


def outcomes(result, rules):
    return {result.checks[name].outcome for name in rules.split()}


def test_what_a_rule_names_exists():
    for one in RULES:
        assert set(one.explains) <= catalogue().keys(), one.name
        assert set(one.charts) <= CHARTS, one.name
    assert {one.checklist for one in RULES} == {"", *LINES}


def test_what_a_rule_needs_is_a_part_of_the_probe():
    def names(kind):
        return {getattr(kind, "name", "")}.union(*map(names, kind.__subclasses__()))

    parts = names(Observer) | names(Hook) | names(Inspector) | {Tracer.name}
    parts |= {graph.NAME, "experiments"}
    assert {need for one in RULES for need in one.needs} <= parts


def test_each_example_is_python_before_and_after_its_change():
    for one in RULES:
        lines = re.search(r"```diff\n(.*)\n```", one.page, re.DOTALL)[1].splitlines()
        before, after = (
            ast.dump(ast.parse("\n".join(line[2:] for line in lines if line[0] != left_out)))
            for left_out in "+-"
        )
        assert before != after, one.name


def test_a_rule_needs_a_subject_and_an_example():
    def careless(run, code):
        """It has no example."""
        return []

    with pytest.raises(TypeError, match="subject"):
        rule("fact")
    with pytest.raises(ValueError, match="careless has no example"):
        rule("fact", subject=lambda run: [run])(careless)


def test_a_rule_that_finds_nothing_passes_only_with_a_subject():
    def blind(run, code):
        return []

    blind.__doc__ = catalogue()["dead-units"].page
    made, run = rule("fact", subject=lambda run: [run])(blind), Run(Store())
    assert made(run, Code({})) == []
    with pytest.raises(NotChecked):
        replace(made, subject=lambda run: [])(run, Code({}))


@pytest.mark.parametrize("one", RULES, ids=lambda one: one.name)
def test_no_rule_passes_on_a_count_of_steps_alone(one):
    with pytest.raises(NotChecked):
        one(Run(Store([Progress(steps=500, backwards=500, ending="exit")])), Code({}))


def test_what_has_no_place_in_a_run_does_not_apply(result_of):
    result = result_of(HEALTHY)
    assert outcomes(result, "double-softmax missing-zero-grad train-val-overlap") == {"passed"}
    absent = (
        "all-labels-masked double-sigmoid loss-broadcast clipping-ineffective saturated-units "
        "checkpoint-not-loaded accumulation-unscaled validating-in-train-mode lr-collapsed "
        "batchnorm-stats-mismatch weight-decay-too-high update-lost-to-rounding ranks-diverged"
    )
    assert outcomes(result, absent) == {"does not apply"}
    assert outcomes(result, "overfitting wrong-gradient loss-at-chance") == {"could not be made"}
    counts = re.fullmatch(
        r"(\d+) checks passed; (\d+) did not apply; (\d+) could not be made\.", checks_line(result)
    )
    assert sum(map(int, counts.groups())) == len(RULES)


def test_one_kind_of_scheduler_clears_no_other(result_of):
    built = "scheduler = torch.optim.lr_scheduler.StepLR(optimizer, 2, 0.5)\n"
    result = result_of(f"{SETUP}{MODEL}{built}{LOOP}    scheduler.step()\n")
    assert outcomes(result, "scheduler-never-stepped scheduler-too-fast") == {"passed"}
    others = "plateau-wrong-mode plateau-on-train-loss cosine-rebound"
    assert outcomes(result, others) == {"does not apply"}


def test_the_mode_of_a_validation_passes_only_once_one_was_seen(result_of):
    rules = "validating-in-train-mode dropout-ignores-eval"
    assert outcomes(result_of(DROPOUT + UNVALIDATED), rules) == {"could not be made"}
    validation = "model.eval()\n(model(x[600:]).argmax(1) == y[600:]).sum()\n"
    assert outcomes(result_of(DROPOUT + UNVALIDATED + validation), rules) == {"passed"}


def test_masked_labels_are_a_subject(result_of):
    result = result_of(f"{SETUP}y[::3] = -100\n{MODEL}{LOOP}")
    assert outcomes(result, "all-labels-masked") == {"passed"}


def test_two_steps_clear_no_pattern(result_of):
    result = result_of(HEALTHY.replace("range(6)", "range(1)").replace("split(30)", "split(300)"))
    patterns = "missing-zero-grad gradients-discarded double-softmax detached-graph"
    assert outcomes(result, patterns) == {"could not be made"}
