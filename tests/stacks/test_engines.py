"""Compilers, mixed precision and the other ways in which torch runs a step."""

import pytest
import torch
from planting import last_output, planted, watched
from selection import slow_except
from torch._dynamo.utils import counters

LOOP, SET_UP = "plain_loop.py", "# set-up"
NEVER_CLEARED = {"optimizer.zero_grad()": "pass"}
BACKWARD = "loss_of(x, y).backward()"
BLOCK = "self.block(self.stem(x).relu())"
AOT = "backend='aot_eager'"

COMPILED = {
    "inductor-fullgraph": {SET_UP: "model = torch.compile(net, fullgraph=True)"},
    "inductor-with-loss": {SET_UP: "loss_of = torch.compile(loss_of, fullgraph=True)"},
    "in-place": {SET_UP: f"net.compile({AOT}, fullgraph=True)"},
    "one-block": {SET_UP: f"net.block = torch.compile(net.block, {AOT}, fullgraph=True)"},
    "graph-break": {
        SET_UP: f"model = torch.compile(net, {AOT})",
        "return self.head(": "torch._dynamo.graph_break()\n        return self.head(",
    },
    "whole-step": {SET_UP: f"train_step = torch.compile(train_step, {AOT})"},
    "optimizer": {
        SET_UP: f"step = torch.compile(lambda: optimizer.step(), {AOT})",
        "    optimizer.step()": "    step()",
        "lr=0.005": "lr=torch.tensor(0.005)",
    },
    "after-eager-steps": {
        "for _ in range(5):": "for epoch in range(5):",
        "model.train()": f"model = (torch.compile(net, {AOT}) if epoch == 1 else model).train()",
    },
}
SCALED = {
    SET_UP: "scaler = torch.amp.GradScaler('cpu', init_scale=2.0**22)",
    BACKWARD: "scaler.scale(torch.autocast('cpu', torch.float16)(loss_of)(x, y)).backward()",
    "optimizer.step()": "scaler.step(optimizer); scaler.update()",
}
CHECKPOINT = "torch.utils.checkpoint.checkpoint(self.block, self.stem(x).relu(), use_reentrant={})"
EAGER = {
    "script": {SET_UP: "model = torch.jit.script(net)"},
    "bfloat16": {BACKWARD: "torch.autocast('cpu')(loss_of)(x, y).backward()"},
    "scaler": SCALED,
    "scaler-fused": {**SCALED, "lr=0.005": "lr=0.005, fused=True"},
    "fused": {"lr=0.005": "lr=0.005, fused=True"},
    "foreach": {"AdamW(": "SGD(", "lr=0.005": "0.05, 0.9, nesterov=True, foreach=True"},
    "checkpoint": {BLOCK: CHECKPOINT.format(False)},
    "checkpoint-reentrant": {BLOCK: CHECKPOINT.format(True)},
}
PER_SAMPLE = """
    weights = {name: p.detach() for name, p in net.named_parameters()}
    def one(weights, x, y):
        return F.cross_entropy(torch.func.functional_call(net, weights, x[None]), y[None])
    each = torch.func.vmap(torch.func.grad(one), (None, 0, 0), randomness="different")
    for param, grads in zip(net.parameters(), each(weights, x, y).values()):
        param.grad = grads.mean(0)
"""


def alarms(result):
    return [(f.rule, f.seen) for f in result.findings if f.rule != "amp-no-benefit"]


def compilations(run, script):
    torch.compiler.reset()
    counters.clear()
    outcome = run(script)
    return outcome, (counters["stats"]["unique_graphs"], counters["graph_break"].total())


@pytest.mark.parametrize("way", slow_except(["inductor-fullgraph"], COMPILED))
def test_compiled_code_is_quiet_and_has_no_more_graphs_or_breaks(way, tmp_path):
    script = planted(tmp_path, LOOP, COMPILED[way])
    weights, plain = compilations(last_output, script)
    (result, same), observed = compilations(watched, script)
    assert plain[0] > 0
    assert (same, observed[0]) == (weights, plain[0])
    # For a whole compiled step, torch 2.6 counts one break fewer with the probe.
    assert observed[1] <= plain[1]
    assert (result.steps, alarms(result)) == (80, [])


@pytest.mark.parametrize(
    "way",
    slow_except(["inductor-fullgraph"], [way for way in COMPILED if way != "inductor-with-loss"]),
)
def test_a_loop_around_compiled_code_is_still_checked(way, tmp_path):
    result, _ = watched(planted(tmp_path, LOOP, COMPILED[way] | NEVER_CLEARED))
    assert [finding.rule for finding in result.findings] == ["missing-zero-grad"]


@pytest.mark.parametrize(
    "way", [pytest.param(COMPILED["in-place"], marks=pytest.mark.slow), EAGER["script"]]
)
def test_what_cannot_be_seen_inside_is_not_passed(way, tmp_path):
    checks = watched(planted(tmp_path, LOOP, way))[0].checks
    inside = "dead-units saturated-units init-too-small degenerate-softmax dropout-ignores-eval"
    inside += " unused-parameter unscaled-inputs training-in-eval-mode validating-in-train-mode"
    assert [rule for rule in inside.split() if checks[rule].status == "passed"] == []
    assert checks["double-softmax"].status == "passed"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("forgotten", "rule"),
    [("model.eval()", "validating-in-train-mode"), ("model.train()", "training-in-eval-mode")],
)
def test_the_mode_of_a_compiled_model_is_checked(forgotten, rule, tmp_path):
    changes = {SET_UP: f"model = torch.compile(net, {AOT})", forgotten: "pass"}
    assert [f.rule for f in watched(planted(tmp_path, LOOP, changes))[0].findings] == [rule]


@pytest.mark.parametrize("way", EAGER)
def test_a_correct_loop_is_quiet_and_unchanged(way, tmp_path):
    script = planted(tmp_path, LOOP, EAGER[way])
    result, weights = watched(script)
    assert (alarms(result), weights) == ([], last_output(script))
    assert result.steps > 60


@pytest.mark.parametrize("way", [way for way in EAGER if "scaler" not in way])
def test_a_missing_zero_grad_is_found(way, tmp_path):
    result, _ = watched(planted(tmp_path, LOOP, EAGER[way] | NEVER_CLEARED))
    # A CPU without bfloat16 arithmetic adds a note.
    found = [finding.rule for finding in result.findings if finding.rule != "amp-no-benefit"]
    assert found == ["missing-zero-grad"]


def test_per_sample_gradients_from_torch_func(tmp_path):
    script = planted(tmp_path, LOOP, {f"    {BACKWARD}": PER_SAMPLE, "nn.BatchNorm1d(32), ": ""})
    result, weights = watched(script)
    assert (result.steps, alarms(result), weights) == (80, [], last_output(script))
