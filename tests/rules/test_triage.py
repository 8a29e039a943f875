from dataclasses import replace

from hypothesis import given, settings
from hypothesis import strategies as st
from watching import watch_script

from gradsleuth.findings import SEVERITIES, Finding, Proof, Span
from gradsleuth.judge.triage import effects_of, fold, rank
from gradsleuth.rules.catalogue import catalogue


def found(rule, severity="warning", step=0, fit=None, line=1, **evidence):
    return Finding(rule, severity, "", Span("t.py", line), "", "", (), evidence, step, fit)


def test_no_rule_explains_itself():
    assert [cause for cause in catalogue() if cause in effects_of(cause)] == []


def test_a_cause_explains_later_stages_only_by_the_harm_that_it_does():
    assert {"lr-too-low", "loss-at-chance"} <= effects_of("lr-collapsed")
    assert effects_of("lr-collapsed").isdisjoint({"non-finite", "overfitting", "unscaled-inputs"})
    assert effects_of("validating-in-train-mode") == {
        "batchnorm-stats-mismatch",
        "overfitting",
        "validation-at-chance",
        "worst-restored",
    }


def test_a_cause_takes_the_worst_severity_of_what_it_explains():
    [cause] = fold([found("lr-too-high"), found("non-finite", "error", step=9)])
    assert (cause.rule, cause.severity) == ("lr-too-high", "error")
    [cause] = fold([found("missing-zero-grad", "error"), found("loss-at-chance")])
    assert cause.severity == "error"


def test_a_chain_of_symptoms_is_one_finding():
    symptoms = [("exploding-gradients", 3), ("dead-units", 20), ("loss-at-chance", 400)]
    [cause] = fold([*(found(rule, step=step) for rule, step in symptoms), found("lr-too-high")])
    assert cause.rule == "lr-too-high"
    assert cause.explains == tuple(rule for rule, _ in symptoms)


def test_a_cause_explains_nothing_that_came_before_it_or_in_another_run():
    assert len(fold([found("lr-collapsed", step=300), found("dead-units", step=10)])) == 2
    assert len(fold([found("lr-too-high", fit=1), found("dead-units", fit=2)])) == 2


def test_a_note_never_hides_a_warning():
    assert len(fold([found("unshuffled-data", "note"), found("loss-at-chance")])) == 2


def test_errors_come_first_and_among_them_what_ended_the_run():
    findings = [found("overfitting"), found("missing-zero-grad", "error")]
    findings.append(found("target-format", "error", crashed=True))
    assert rank(findings, list(catalogue())) == findings[::-1]


@settings(derandomize=True, max_examples=200, deadline=None, database=None)
@given(
    st.lists(
        st.builds(
            found,
            st.sampled_from(sorted(catalogue())),
            st.sampled_from(SEVERITIES),
            line=st.integers(1, 2),
        )
    )
)
def test_every_finding_is_kept_or_named_under_a_cause(findings):
    causes = fold(findings)
    named = {rule for cause in causes for rule in (cause.rule, *cause.explains)}
    assert named == {finding.rule for finding in findings}
    for level in (SEVERITIES[:1], SEVERITIES[:2]):
        assert any(f.severity in level for f in causes) == any(
            f.severity in level for f in findings
        )


THREE_MISTAKES = """\
import torch
from torch import nn
from toy import classes

torch.manual_seed(0)
x, y, x_val, y_val = classes()
model = nn.Sequential(nn.Linear(16, 32), nn.Dropout(0.3), nn.Linear(32, 4), nn.Softmax(1))
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
for rows in torch.randint(len(x), (200, 32)):
    nn.functional.cross_entropy(model(x[rows]), y[rows]).backward()
    optimizer.step()
with torch.no_grad():
    print((model(x_val).argmax(1) == y_val).float().mean())
"""


def test_three_independent_mistakes_are_three_findings(tmp_path):
    (script := tmp_path / "train.py").write_text(THREE_MISTAKES)
    watch, _ = watch_script(script)
    assert [(finding.rule, finding.line) for finding in watch.findings] == [
        ("missing-zero-grad", 10),
        ("double-softmax", 7),
        ("validating-in-train-mode", 13),
    ]


def proven(rule, line, diff="", **more):
    proof = Proof("the loss", diff=diff)
    return replace(found(rule, line=line), verdict="confirmed", proof=proof, **more)


def test_a_fault_that_was_proven_on_a_line_keeps_its_name_and_gains_the_leads_edit():
    lead = proven("wrong-axis", 7, "+ dim=3", likelihood=0.6, explains=("future-leak",), help="3")
    [cause] = fold([lead, proven("future-leak", 7)])
    assert (cause.rule, cause.explains) == ("future-leak", ("wrong-axis",))
    assert (cause.help, cause.proof.diff) == ("3", "+ dim=3")


def test_a_lead_on_another_line_is_the_cause_of_what_an_experiment_proved():
    lead = proven("wrong-axis", 3, "+ dim=3", likelihood=0.6, explains=("future-leak",))
    assert [cause.rule for cause in fold([lead, proven("future-leak", 7)])] == ["wrong-axis"]


def test_a_fault_with_a_proven_edit_of_its_own_keeps_both():
    lead = proven("unused-value", 8, "+ more", likelihood=0.6, explains=("detached-graph",))
    [cause] = fold([lead, proven("detached-graph", 7, "- detach")])
    assert (cause.rule, cause.line, cause.proof.diff) == ("detached-graph", 7, "- detach")
