import pytest
from flow.tiny import assert_mended_to, assert_quiet

FAULTS = {
    "tower-with-itself": (
        {
            "loss": "a, b = model(x), model(x.flip(1))\n"
            "loss = F.cross_entropy(a @ a.T, torch.arange(6))  # here"
        },
        "a @ b.T",
    ),
    "mean-against-sum": (
        {
            "loss": "out = model(x)\n"
            "fit = F.mse_loss(model.inner(x), x.repeat(1, 1, 2))  # here\n"
            "loss = fit + out.pow(2).sum(1).mean()"
        },
        "* 80",
    ),
    "weights-as-counts": (
        {
            "data": "weights = torch.tensor([0, 0, 0, 1, 2]).bincount() / 5  # here",
            "loss": "loss = F.cross_entropy(model(x), y, weight=weights)",
        },
        "1 / weights",
    ),
    "rate-for-its-logarithm": (
        {
            "data": "criterion = nn.PoissonNLLLoss()  # here",
            "loss": "loss = criterion(F.softplus(model(x)[:, 0]) + 1e-6, y)",
        },
        "nn.PoissonNLLLoss(log_input=False)",
    ),
    "rate-for-its-logarithm-in-a-function": (
        {"loss": "loss = F.poisson_nll_loss(model(x)[:, 0].exp(), y, True)  # here"},
        ", y, False)",
    ),
}
LOOK_ALIKES = {
    "logarithm-of-a-rate": {"loss": "loss = F.poisson_nll_loss(model(x)[:, 0], y)"},
    "weighted-sum": {
        "loss": "out = model(x)\n"
        "fit = F.mse_loss(model.inner(x), x.repeat(1, 1, 2))\n"
        "loss = fit + 0.001 * out.pow(2).sum(1).mean()"
    },
}


@pytest.mark.parametrize("name", FAULTS)
def test_the_fault_is_marked_and_mended(tmp_path, name):
    assert_mended_to(tmp_path, "loss-misses-task", *FAULTS[name])


@pytest.mark.parametrize("name", LOOK_ALIKES)
def test_a_look_alike_is_left_alone(tmp_path, name):
    assert_quiet(tmp_path, "loss-misses-task", LOOK_ALIKES[name])
