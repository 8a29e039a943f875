import pytest
import torch
import torch.nn.functional as F
from experiments.experimenting import experiment_on
from torch import nn

from gradsleuth.analysis.standing import standing_of
from gradsleuth.experiments.checks.labels import Examples
from gradsleuth.experiments.checks.reference import fit_reference
from gradsleuth.report.health import summary


def rows(count):
    return torch.randn(count, 4, generator=torch.Generator().manual_seed(count))


def reference(label, kind):
    return fit_reference(*(Examples(x, label(x)) for x in (rows(600), rows(200))), kind)


def test_a_line_is_fitted_by_the_linear_learner():
    found = reference(lambda x: 3 * x[:, :1] + 5, "squared")
    assert (found.learner, found.measure, found.rows) == ("linear", "squared", 200)
    assert found.figure < 1e-3
    assert found.baseline == pytest.approx(9, rel=0.2)


def test_classes_that_no_line_parts_are_fitted_by_neighbours():
    found = reference(lambda x: (x[:, :1] * x[:, 1:2] > 0).float(), "classes")
    assert (found.learner, found.measure) == ("neighbours", "error")
    assert found.figure < 0.2 < 0.4 < found.baseline


def test_a_signals_strength_is_fitted_by_its_levels():
    def signals(count):
        labels = torch.arange(count)[:, None] % 3
        noise = torch.randn(count, 64, generator=torch.Generator().manual_seed(count))
        return Examples(noise * 2**labels, labels.float())

    found = fit_reference(signals(600), signals(200), "classes")
    assert found.learner == "levels"
    assert found.figure < 0.05


def test_a_few_rows_give_no_figure():
    assert fit_reference(*[Examples(rows(10), rows(10))] * 2, "squared") is None


def regress_on_first(columns, label, rate, steps):
    class Net(nn.Linear):
        def forward(self, x):
            return super().forward(x[:, :columns])

    def train():
        torch.manual_seed(0)
        model, x, held_out = Net(columns, 1), rows(200), rows(100)
        optimizer = torch.optim.SGD(model.parameters(), rate)
        for _ in range(steps):
            optimizer.zero_grad()
            F.mse_loss(model(x), label(x)).backward()
            optimizer.step()
        with torch.no_grad():
            F.mse_loss(model(held_out), label(held_out))

    return experiment_on(train, seconds=0.01)


@pytest.mark.parametrize("columns", [4, 2])
def test_a_network_that_reads_half_of_its_columns_loses(columns):
    weights = torch.tensor([[2.0], [2.0], [1.0], [1.0]])
    result, run = regress_on_first(columns, lambda x: x @ weights, rate=0.1, steps=60)
    loses = columns == 2
    assert run.main_training.loses_to_reference == result.health.reference.model_is_worse == loses
    assert result.unexplained.startswith("a linear model on the same rows scores") == loses
    assert "linear model" in dict(summary(run, run.main_training))["reference"]


@pytest.mark.parametrize(("columns", "rate", "standing"), [(4, 0.01, "fair"), (3, 0.1, "lost")])
def test_a_run_that_loses_is_not_lost_while_its_loss_falls_fast(columns, rate, standing):
    _, run = regress_on_first(columns, lambda x: x.sum(1, keepdim=True), rate, steps=50)
    assert run.main_training.loses_to_reference
    assert standing_of(run) == standing
