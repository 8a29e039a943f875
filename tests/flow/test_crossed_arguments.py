import pytest
from flow.tiny import assert_mended_to, assert_quiet

FAULTS = {
    "quantile": (
        {
            "data": "def pinball(target, pred):\n"
            "    gap = target - pred\n"
            "    return torch.max(0.9 * gap, -0.1 * gap).mean()",
            "loss": "loss = pinball(model(x), x[:, 0, :3] + 1)  # here",
        },
        "+ 1, model(x))",
    ),
    "quantile-turned-by-its-caller": (
        {
            "data": "def pinball(target, pred, q=0.9):\n"
            "    gap = target - pred\n"
            "    return torch.max(q * gap, (q - 1) * gap).mean()",
            "loss": "loss = pinball(model(x), x[:, 0, :3] + 1)  # here",
        },
        "+ 1, model(x))",
    ),
    "quantile-from-the-other-end": (
        {
            "data": "quantile = 0.9",
            "loss": "gap = model(x) - x[:, 0, :3]  # here\n"
            "loss = torch.maximum(quantile * gap, (quantile - 1) * gap).mean()",
        },
        "gap = x[:, 0, :3] - model(x)",
    ),
    "grids": (
        {
            "data": "xs, ys = torch.meshgrid(x[0, :, 0], x[0, 0], indexing='ij')  # here\n"
            "x = x + xs - ys"
        },
        "ys, xs = ",
    ),
    "library-loss": (
        {
            "loss": "p = model(x).sigmoid()\n"
            "loss = F.kl_div(x[:, 0, :3], p, reduction='sum')  # here"
        },
        "kl_div(p, x",
    ),
    "named-as-each-other": (
        {
            "data": "def scale(x, mean, std):\n"
            "    return (x - mean) / std\n"
            "mean, std = x.mean(), x.std()\n"
            "x = scale(x, std, mean)  # here"
        },
        "x = scale(x, mean, std)",
    ),
    "unpacked": (
        {"data": "mean, std = torch.std_mean(x)  # here\nx = (x - mean) / std"},
        "std, mean = ",
    ),
}
LOOK_ALIKES = {
    "quantile": {
        "data": "quantile = 0.9",
        "loss": "gap = model(x) - x[:, 0, :3]\n"
        "loss = torch.maximum(-quantile * gap, (1 - quantile) * gap).mean()",
    },
    "median": {
        "data": "q = 0.5",
        "loss": "gap = model(x) - x[:, 0, :3]\nloss = torch.max(q * gap, (q - 1) * gap).mean()",
    },
    "symmetric": {
        "data": "def pinball(target, pred):\n    gap = target - pred\n    return gap.abs().mean()",
        "loss": "loss = pinball(model(x), x[:, 0, :3])",
    },
}


@pytest.mark.parametrize("name", FAULTS)
def test_the_fault_is_marked_and_mended(tmp_path, name):
    assert_mended_to(tmp_path, "crossed-arguments", *FAULTS[name])


@pytest.mark.parametrize("name", LOOK_ALIKES)
def test_a_look_alike_is_left_alone(tmp_path, name):
    assert_quiet(tmp_path, "crossed-arguments", LOOK_ALIKES[name])
