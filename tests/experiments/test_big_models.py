"""Small models stand in for big ones here, under a lower limit on what counts as small."""

import sys

import pytest
import torch
import torch.nn.functional as F
from experiments.experimenting import experiment_on
from experiments.test_runner import classifier, fit, plain
from torch import nn

from gradsleuth.diagnose.checklist import checklist
from gradsleuth.experiments import recording
from gradsleuth.experiments.checks import gradients, overfit, rates
from gradsleuth.experiments.checks.learners import TapeLearner
from gradsleuth.experiments.tape import float64, frozen, memory
from gradsleuth.experiments.tape.recorder import Recorder
from gradsleuth.experiments.tape.replay import Program, tensors_in
from gradsleuth.trace.experiments import GradientCheck, Overfit, RateSweep

MORE_THAN_THERE_IS = 1 << 60


@pytest.fixture
def nothing_is_small(monkeypatch):
    monkeypatch.setattr(frozen, "SMALL_BYTES", 0)
    monkeypatch.setattr(memory, "SMALL_BYTES", 0)


def adapted(autocast=False):
    """A tape of a small trainable layer between two large frozen ones."""
    torch.manual_seed(0)
    model = nn.Sequential(nn.Embedding(3000, 32), nn.Linear(32, 32), nn.Linear(32, 3000))
    model.requires_grad_(False)[1].requires_grad_()
    tokens, trained = torch.randint(3000, (16,)), list(model[1].parameters())
    with Recorder(trained) as recorder:
        with torch.autocast("cpu", enabled=autocast):
            loss = F.cross_entropy(model(tokens), tokens)
        loss.backward()
    return model, recorder.tape(), [parameter.detach() for parameter in trained]


@pytest.mark.parametrize("autocast", [False, True])
def test_a_tape_holds_no_copy_of_a_frozen_weight(nothing_is_small, autocast):
    model, tape, weights = adapted(autocast)
    held = {t.data_ptr() for op in tape.ops for t in tensors_in(op.args) if t.numel() > 3000}
    assert held == {model[0].weight.data_ptr(), model[2].weight.data_ptr()}
    assert tape.size < model[2].weight.nbytes / 100
    assert gradients.check_gradients(tape, weights, ["weight", "bias"]).passed


def test_a_large_constant_is_widened_in_blocks_to_the_same_result(monkeypatch):
    def replayed():
        program = Program(tape, [tape.loss, *tape.gradient_taps], precise=True)
        return list(program.run([weight.double() for weight in weights]).values())

    def widened(tensor):
        sizes.append(tensor.numel())
        return widen(tensor)

    (_, tape, weights), sizes, widen = adapted(), [], float64.widened
    with monkeypatch.context() as patch:
        patch.setattr(float64, "BLOCK", 7000)
        patch.setattr(float64, "widened", widened)
        in_blocks = replayed()
    assert 0 < max(sizes) <= 7000
    monkeypatch.setattr(float64, "LARGE", MORE_THAN_THERE_IS)
    torch.testing.assert_close(in_blocks, replayed(), rtol=1e-12, atol=1e-14)


def merge(model):
    model[0].weight.data -= model[0].weight


def unfreeze(model):
    model.requires_grad_()
    optimizer = torch.optim.SGD(model.parameters(), 1e3)
    model(torch.randn(4, 16)).sum().backward()
    optimizer.step()


def overwrite(model):
    with torch.no_grad():
        model[0].weight.zero_()


def probed_and_then(change):
    def train():
        torch.manual_seed(0)
        model = classifier()
        model[0].requires_grad_(False)
        fit(model, [torch.optim.Adam(model[3].parameters(), 1e-2)])
        change(model)

    return experiment_on(train)[1]


@pytest.mark.parametrize("change", [merge, unfreeze])
def test_lent_weights_are_copied_before_they_change(nothing_is_small, monkeypatch, change):
    monkeypatch.setattr(overfit, "BIG_RATES", (3e-2,))
    assert probed_and_then(change).all(Overfit)[0].fitted > 0.5
    assert "data" not in vars(nn.Parameter)


def test_lent_weights_that_change_unannounced_are_a_reason_and_no_failure(nothing_is_small):
    (result,) = probed_and_then(overwrite).all(Overfit)
    assert result.status == "inconclusive"
    assert "frozen weights changed" in result.summary


def test_a_big_models_gradients_are_checked_on_its_small_tensors(monkeypatch):
    monkeypatch.setattr(gradients, "HURRIED_VALUES", 30)
    result, run = experiment_on(plain)
    (check,) = run.all(GradientCheck)
    assert check.passed
    assert list(check.errors) == ["0.bias", "3.bias"]
    assert "2 of the 4 tensors" in check.summary
    assert checklist(result)[2].detail.endswith("on 2 of them")


@pytest.mark.parametrize(("steps", "status"), [(20, "failed"), (8, "inconclusive")])
def test_a_sweep_with_little_time_tries_three_rates(monkeypatch, steps, status):
    def train():
        torch.manual_seed(0)
        model = classifier()
        fit(model, [torch.optim.Adam(model.parameters(), 3e-3)])

    nearby = rates.sweep_nearby
    monkeypatch.setattr(recording, "SWEEP_COST", 1e12)
    monkeypatch.setattr(rates, "sweep_nearby", lambda a, b, _, end: nearby(a, b, steps, end))
    result, run = experiment_on(train)
    (sweep,) = run.all(RateSweep)
    assert [trial.rate for trial in sweep.trials] == pytest.approx([3e-4, 3e-3, 3e-2])
    assert (sweep.status, sweep.partial, sweep.best is None) == (status, True, steps < 20)
    assert all(f"after {steps} steps" in item.detail for item in checklist(result)[6:8])


def test_the_last_tensors_learn_alone_without_a_copy_or_a_gradient_of_the_others():
    _, tape, weights = adapted()
    whole, part = TapeLearner([tape], weights), TapeLearner([tape], weights, start=1)
    assert whole.learn(0).loss == part.learn(0).loss
    assert part.weights[0] is weights[0] and weights[0].grad is None
    torch.testing.assert_close([p.grad for p in part.parameters], [whole.parameters[1].grad])


@pytest.mark.parametrize(("steps", "alone"), [(300, True), (2, False)])
def test_a_big_model_fits_a_batch_with_its_last_tensors_first(
    nothing_is_small, monkeypatch, steps, alone
):
    def hurried(learner, deadline):
        return overfit.overfit(learner, 300 if len(learner.parameters) > 2 else steps, deadline)

    monkeypatch.setattr(recording, "overfit", hurried)
    monkeypatch.setattr(overfit, "BIG_RATES", (0.1,))
    (result,) = experiment_on(plain)[1].all(Overfit)
    assert result.passed
    assert result.summary.endswith("by the last 2 tensors alone") == alone


def test_a_sweep_that_has_no_room_shrinks_to_the_last_tensors(nothing_is_small, monkeypatch):
    def learn(learner, batch):
        if len(learner.parameters) > 2:
            torch.empty(MORE_THAN_THERE_IS, dtype=torch.uint8)
        return usual(learner, batch)

    usual = TapeLearner.learn
    monkeypatch.setattr(TapeLearner, "learn", learn)
    result, run = experiment_on(plain)
    (sweep,) = run.all(RateSweep)
    assert (sweep.status, sweep.best, len(sweep.trials) >= 3) == ("inconclusive", None, True)
    for item in checklist(result)[6:8]:
        assert item.status == "skipped" and item.detail.startswith("skill ")
        assert item.detail.endswith("last 2 tensors learnt: the experiment ran out of memory")


def test_a_sweep_clears_the_rate_of_a_run_that_is_too_short_for_the_rules():
    result, run = experiment_on(plain)
    assert result.checks["lr-too-low"].status == "skipped" and run.all(RateSweep)[0].passed
    assert [item.status for item in checklist(result)[6:8]] == ["passed", "passed"]


def test_running_out_of_memory_costs_one_experiment_and_blames_no_rate(monkeypatch):
    def learn(learner, batch):
        if batch == 3:  # Only the sweep comes this far.
            torch.empty(MORE_THAN_THERE_IS, dtype=torch.uint8)
        return usual(learner, batch)

    usual = TapeLearner.learn
    monkeypatch.setattr(TapeLearner, "learn", learn)
    _, run = experiment_on(plain)
    (sweep,) = run.all(RateSweep)
    assert (sweep.summary, sweep.trials) == ("the experiment ran out of memory", ())
    assert run.all(GradientCheck)[0].passed and run.all(Overfit)[0].passed


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has the limit")
def test_more_than_is_free_is_refused_before_the_kernel_would_kill(monkeypatch):
    monkeypatch.setattr(memory, "free_bytes", lambda device: 64 << 20)
    with pytest.raises(RuntimeError) as refusal, memory.within_free_memory():
        torch.empty(1 << 30, dtype=torch.uint8)
    assert memory.is_out_of_memory(refusal.value)
    assert torch.empty(1 << 30, dtype=torch.uint8).numel()
