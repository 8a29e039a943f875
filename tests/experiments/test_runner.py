import pytest
import torch
import torch.nn.functional as F
from experiments.experimenting import experiment_on
from scripts import toy
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from gradsleuth.experiments.tape import memory
from gradsleuth.trace.experiments import GradientCheck, LabelAudit, Overfit, RateSweep


def classifier():
    return nn.Sequential(nn.Linear(16, 24), nn.ReLU(), nn.Dropout(0.1), nn.Linear(24, 4))


def fit(model, optimizers, data=None, after=lambda: None, accumulate=1, **loading):
    loader = DataLoader(TensorDataset(*(data or toy.classes()[:2])), 32, shuffle=True, **loading)
    for number, (x, y) in enumerate(loader, 1):
        (F.cross_entropy(model(x), y) / accumulate).backward()
        if number % accumulate == 0:
            for optimizer in optimizers:
                optimizer.step()
            model.zero_grad()
            after()


def plain(**options):
    model = classifier()
    fit(model, [torch.optim.Adam(model.parameters(), 1e-2)], **options)
    return model


def test_the_script_computes_the_same_bits_and_keeps_its_weights():
    def train():
        torch.manual_seed(3)
        models.append(plain())

    models = []
    train()
    state = torch.get_rng_state()
    _, run = experiment_on(train)
    assert run.all(RateSweep)[0].trials
    assert torch.equal(torch.get_rng_state(), state)
    torch.testing.assert_close(*(model.state_dict() for model in models), rtol=0, atol=0)
    assert torch._C._len_torch_dispatch_stack() == torch._C._len_torch_function_stack() == 0


def test_validation_in_inference_mode_after_every_step():
    def validate():
        with torch.inference_mode():
            model.eval()(torch.randn(5, 16)).sum().item()
        model.train()

    model = classifier()
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    _, run = experiment_on(lambda: fit(model, [optimizer], after=validate))
    assert run.all(GradientCheck)[0].passed
    assert run.all(Overfit)[0].passed


def test_two_optimizers_on_one_backward_are_studied_together_at_their_peak_rates():
    def train():
        model = classifier()
        slow, fast = (
            torch.optim.SGD(model[i].parameters(), rate) for i, rate in ((0, 0.1), (3, 0.4))
        )
        warm_up = torch.optim.lr_scheduler.LambdaLR(fast, lambda step: min(step / 4, 1))
        fit(model, [slow, fast], after=warm_up.step, accumulate=2)

    _, run = experiment_on(train)
    (check,), (sweep,) = run.all(GradientCheck), run.all(RateSweep)
    assert len(check.errors) == 4
    assert sweep.current == pytest.approx(0.4)


def test_the_sweep_starts_from_the_first_weights_even_if_training_wrecked_them():
    def train():
        model = classifier()
        fit(model, [torch.optim.Adam(model.parameters(), 30.0)])

    (sweep,) = experiment_on(train)[1].all(RateSweep)
    assert sweep.failed
    assert sweep.high < 1


def swept(rate, epochs):
    def train():
        torch.manual_seed(0)
        model = classifier()
        optimizer = torch.optim.Adam(model.parameters(), rate)
        for _ in range(epochs):
            fit(model, [optimizer])

    return experiment_on(train)[1].all(RateSweep)[0]


def test_a_run_that_learnt_is_compared_with_whole_decades_only():
    sweep = swept(0.03, epochs=3)
    assert sweep.passed
    assert [trial.rate for trial in sweep.trials] == pytest.approx([0.003, 0.03, 0.3])


def test_no_rate_is_tried_below_one_that_moves_nothing():
    sweep = swept(1e-5, epochs=1)
    assert sweep.failed
    assert sweep.trials[0].rate == pytest.approx(1e-6)


def test_frozen_weights_that_change_later_do_not_spoil_the_tapes():
    def train():
        model = classifier()
        model[0].requires_grad_(False)
        fit(model, [torch.optim.Adam(model[3].parameters(), 1e-2)])
        model[0].weight.data.zero_()

    assert experiment_on(train)[1].all(Overfit)[0].fitted > 0.5


@pytest.mark.parametrize("workers", [0, pytest.param(2, marks=pytest.mark.slow)])
def test_suspects_are_named_by_their_index_in_the_dataset(workers):
    x, y, _, _ = toy.classes(1536)
    y[::4] = (y[::4] + torch.randint(1, 4, y[::4].shape)) % 4
    (audit,) = experiment_on(lambda: plain(data=(x, y), num_workers=workers))[1].all(LabelAudit)
    assert audit.indexed
    assert sum(index % 4 == 0 for index in audit.suspects) >= 0.95 * len(audit.suspects) > 0


def test_no_room_is_a_reason_and_not_a_pass(monkeypatch):
    monkeypatch.setattr(memory, "free_bytes", lambda device: 1000)
    result, _ = experiment_on(plain)
    assert result.checks["wrong-gradient"].status == "skipped"
    assert "can be spared" in result.checks["wrong-gradient"].reason


def test_no_time_is_a_reason_and_not_a_pass():
    result, _ = experiment_on(plain, seconds=0.0)
    assert result.checks["cannot-overfit"].reason == "the time for experiments ran out"
