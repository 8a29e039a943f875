import copy
import random

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from experiments.models import Net
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from gradsleuth.experiments.library import check, check_gradients, find_lr, overfit_batch


def classifier():
    return nn.Sequential(nn.Linear(8, 32), nn.ReLU(), nn.Linear(32, 4))


def examples(rows=32):
    x = torch.randn(rows, 8)
    return x, x[:, :4].argmax(1)


def loader():
    return DataLoader(TensorDataset(*examples(1024)), 32, shuffle=True)


class Stateful(nn.Module):
    """Changes everything that a forward can."""

    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(8, 16), nn.BatchNorm1d(16), nn.Dropout(0.1))
        self.head = nn.Linear(16, 4)
        self.register_buffer("average", torch.zeros(16))
        self.calls, self.history = 0, []

    def forward(self, x):
        h = self.body(x.mul_(1 + 1e-3 * (random.random() + np.random.rand())))
        self.average = 0.9 * self.average + 0.1 * h.detach().mean(0)
        self.calls += 1
        self.history.append(len(x))
        return self.head(h)


def everything(model, optimizer, batch):
    return copy.deepcopy(
        {
            "weights": model.state_dict(),
            "gradients": [p.grad for p in model.parameters()],
            "versions": [(p._version, p.data_ptr(), id(p.grad)) for p in model.parameters()],
            "optimizer": optimizer.state_dict()["state"],
            "rates": [group["lr"] for group in optimizer.param_groups],
            "modes": [module.training for module in model.modules()],
            "attributes": [model.calls, model.history],
            "batch": batch,
            "random": [
                torch.get_rng_state(),
                random.getstate()[1],
                np.random.get_state()[1].tolist(),
            ],
        }
    )


EXPERIMENTS = {
    "check_gradients": lambda m, b, loss, o: check_gradients(m, b, loss),
    "overfit_batch": lambda m, b, loss, o: overfit_batch(m, b, loss, steps=5),
    "find_lr": lambda m, b, loss, o: find_lr(m, [b], loss, optimizer=o, steps=5),
    "check": lambda m, b, loss, o: check(m, b, loss),
}


@pytest.mark.parametrize("interrupt", [False, True])
@pytest.mark.parametrize("name", EXPERIMENTS)
def test_everything_is_left_as_it_was(name, interrupt):
    model, batch = Stateful(), examples()
    optimizer = torch.optim.AdamW(model.parameters())
    torch.optim.lr_scheduler.StepLR(optimizer, 1)
    F.cross_entropy(model(batch[0].clone()), batch[1]).backward()
    optimizer.step()
    optimizer.register_step_post_hook(lambda *_: pytest.fail("the user's optimizer stepped"))
    model.head.eval()
    pending = F.cross_entropy(model(batch[0].clone()), batch[1])
    before = everything(model, optimizer, batch)

    def interrupted(output, target):
        raise KeyboardInterrupt

    if interrupt:
        with pytest.raises(KeyboardInterrupt):
            EXPERIMENTS[name](model, batch, interrupted, optimizer)
    else:
        EXPERIMENTS[name](model, batch, F.cross_entropy, optimizer)
    torch.testing.assert_close(everything(model, optimizer, batch), before, rtol=0, atol=0)
    pending.backward()


@pytest.mark.parametrize("loss", [F.cross_entropy, nn.CrossEntropyLoss(label_smoothing=0.3)])
def test_a_sound_model_fits_one_batch_whatever_its_losss_floor(loss):
    assert overfit_batch(classifier(), examples(), loss).passed


def test_a_model_that_cannot_tell_rows_apart_does_not_fit():
    model = nn.Sequential(
        nn.LayerNorm(1), nn.Flatten(), nn.Linear(8, 64), nn.Dropout(), nn.Linear(64, 4)
    )
    x, y = examples()
    result = overfit_batch(model, (x[..., None], y), F.cross_entropy, steps=100)
    assert result.failed, result
    assert result.fitted < 0.5


def test_a_small_model_or_an_unknown_floor_proves_nothing():
    batch = torch.randn(32, 2), torch.randn(32, 1)
    assert "too small" in overfit_batch(nn.Linear(2, 1), batch, F.mse_loss, steps=30).summary
    result = overfit_batch(
        classifier(), examples(), lambda out, y: 1 + out.square().mean(), steps=30
    )
    assert result.status == "inconclusive"


@pytest.mark.parametrize(("rate", "status"), [(1e-6, "failed"), (1e-2, "passed"), (10.0, "failed")])
def test_find_lr_gives_the_same_range_from_any_start(rate, status):
    model = classifier()
    optimizer = torch.optim.Adam(model.parameters(), rate)
    result = find_lr(model, loader(), F.cross_entropy, optimizer=optimizer, steps=60)
    assert result.status == status, result
    assert 3e-3 <= result.low <= result.best <= result.high <= 0.4
    assert result.current == rate


def test_find_lr_does_not_rank_rates_on_random_labels():
    model, batches = classifier(), [(examples()[0], examples()[1]) for _ in range(40)]
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    result = find_lr(model, batches, F.cross_entropy, optimizer=optimizer, steps=20)
    assert (result.status, result.best) == ("inconclusive", None)


def test_find_lr_declines_an_optimizer_with_a_line_search():
    model = classifier()
    result = find_lr(
        model, [examples()], F.cross_entropy, optimizer=torch.optim.LBFGS(model.parameters())
    )
    assert "closure" in result.summary


def test_check_is_false_and_says_why_if_anything_fails():
    class TwoInputs(nn.Module):
        def __init__(self):
            super().__init__()
            self.body = classifier()

        def forward(self, x, extra):
            return self.body(x)

    x, y = examples()
    checks = check(TwoInputs(), ({"x": x, "extra": torch.randn(32, 2)}, y), F.cross_entropy)
    assert not checks
    assert checks.failures == [checks.inputs_used]
    assert "`extra`" in repr(checks)
    assert check(classifier(), (x, y), F.cross_entropy)


def test_it_works_under_no_grad_and_with_a_model_that_returns_its_loss():
    model = Net(lambda m, x, y: {"loss": F.cross_entropy(m.body(x), y)}, body=classifier())
    with torch.no_grad():
        checks = check(model, examples())
    assert checks.gradients.passed
    assert checks.overfit.passed


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda m, b: check(m.forward, b, F.cross_entropy), "must be a torch.nn.Module"),
        (lambda m, b: check(m, b, nn.CrossEntropyLoss), "such as nn.CrossEntropyLoss"),
        (lambda m, b: check(m, b[0], F.cross_entropy), "inputs and a target"),
        (lambda m, b: check(m, b[0]), r"not shape \(32, 4\)"),
        (lambda m, b: check(m, b, lambda out, y: out.detach().sum()), "graph is cut"),
        (lambda m, b: check(m.requires_grad_(False), b, F.cross_entropy), "no parameter"),
        (lambda m, b: check(nn.LazyLinear(4), b, F.cross_entropy), "lazy"),
        (lambda m, b: overfit_batch(m, b, F.cross_entropy, steps=0), "positive"),
        (lambda m, b: find_lr(m, b, optimizer=torch.optim.SGD(m.parameters())), r"pass \[batch\]"),
        (lambda m, b: find_lr(m, [], optimizer=torch.optim.SGD(m.parameters())), "empty"),
        (
            lambda m, b: find_lr(m, [b], optimizer=torch.optim.SGD(classifier().parameters())),
            "none of",
        ),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call(classifier(), examples())


def test_half_precision_weights_fit_one_batch():
    x, y = examples()
    assert overfit_batch(classifier().half(), (x.half(), y), F.cross_entropy).passed


def test_find_lr_takes_a_loss_that_refuses_nan_for_divergence():
    model = nn.Sequential(nn.Linear(8, 8), nn.Linear(8, 8), nn.Linear(8, 1))

    def loss(mean, y):
        return -torch.distributions.Normal(mean[:, 0], 0.1).log_prob(y.float()).mean()

    optimizer = torch.optim.SGD(model.parameters(), 1.0)
    result = find_lr(model, [examples()], loss, optimizer=optimizer, steps=30)
    assert result.failed
    assert result.high < 0.1
