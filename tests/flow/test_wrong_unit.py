import pytest
from flow.tiny import assert_mended_to, assert_quiet

FAULTS = {
    "rate-as-factor": (
        {
            "setup": "rate = lambda step: 0.01 * 0.9**step  # here\n"
            "schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, rate)"
        },
        'rate(step) / optimizer.defaults["lr"]',
    ),
    "hinge": (
        {"loss": "loss = (1 - (y % 2) * model(x)[:, 0]).relu().mean()  # here"},
        "2 * (y % 2) - 1",
    ),
    "soft-margin": (
        {"loss": "loss = F.soft_margin_loss(model(x)[:, 0], y % 2 * 1.0)  # here"},
        "* 1.0) - 1",
    ),
    "keep-probability": (
        {
            "data": "KEEP = 0.9",
            "layers": "self.drop = nn.Dropout(KEEP)  # here",
            "forward": "h = self.drop(x)",
        },
        "1 - KEEP",
    ),
    "degrees": (
        {"data": "heading = x.sigmoid().mul(360)\nx = heading.sin()  # here"},
        "math.pi / 180",
    ),
}
LOOK_ALIKES = {
    "factor": {
        "setup": "rate = lambda step: 0.9**step\n"
        "schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, rate)"
    },
}


@pytest.mark.parametrize("name", FAULTS)
def test_the_fault_is_marked_and_mended(tmp_path, name):
    assert_mended_to(tmp_path, "wrong-unit", *FAULTS[name])


@pytest.mark.parametrize("name", LOOK_ALIKES)
def test_a_look_alike_is_left_alone(tmp_path, name):
    assert_quiet(tmp_path, "wrong-unit", LOOK_ALIKES[name])
