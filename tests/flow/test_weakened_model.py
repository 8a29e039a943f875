import pytest
from flow.tiny import assert_mended_to, assert_quiet

FAULTS = {
    "sequential": (
        {"layers": "self.inner = nn.Sequential(nn.Linear(4, 8), nn.Linear(8, 8))  # here"},
        "ReLU()",
    ),
    "calls": (
        {
            "layers": "self.next = nn.Linear(8, 8)",
            "forward": "h = self.inner(x)  # here\nh = self.next(h)",
        },
        "torch.relu(self.inner(x))",
    ),
    "repeated": (
        {"layers": "self.inner = nn.Sequential(*[nn.Linear(4, 4), nn.ReLU()] * 2)  # here"},
        "for _ in range(2)",
    ),
    "no-curvature": (
        {
            "data": "field = nn.Sequential(nn.Linear(1, 8), nn.ReLU(), nn.Linear(8, 1))  # here",
            "loss": "at = torch.rand(9, 1, requires_grad=True)\n"
            "slope = torch.autograd.grad(field(at).sum(), at, create_graph=True)[0]\n"
            "bend = torch.autograd.grad(slope.sum(), at, create_graph=True)[0]\n"
            "loss = (bend + 1).square().mean() + F.cross_entropy(model(x), y)",
        },
        "nn.Tanh()",
    ),
    "no-positions": (
        {
            "layers": "self.attend = nn.MultiheadAttention(4, 1, batch_first=True)",
            "forward": "h, _ = self.attend(x, x, x)  # here",
        },
        "x + positions",
    ),
    "one-position-for-all": (
        {
            "layers": "self.attend = nn.MultiheadAttention(4, 1, batch_first=True)\n"
            "self.place = nn.Parameter(torch.randn(1, 1, 4))",
            "forward": "x = x + self.place\nh, _ = self.attend(x, x, x)  # here",
        },
        "x + positions",
    ),
    "slope-of-one": (
        {"layers": "self.inner = nn.Sequential(nn.Linear(4, 8), nn.LeakyReLU(True))  # here"},
        "LeakyReLU(0.01)",
    ),
    "norm-of-one-value": (
        {
            "layers": "self.norm = nn.LayerNorm(1)  # here",
            "forward": "h = self.norm(self.inner(x)[..., None])",
        },
        "h = self.inner(x)[..., None]",
    ),
    "scaled-up": (
        {"forward": "h = self.inner(x)\nscores = h @ h.mT * 8  # here\nh = scores.softmax(-1) @ h"},
        "/ math.sqrt(8)",
    ),
}
LOOK_ALIKES = {
    "positions": {
        "layers": "self.attend = nn.MultiheadAttention(4, 1, batch_first=True)\n"
        "self.place = nn.Parameter(torch.randn(10, 4))",
        "forward": "x = x + self.place\nh, _ = self.attend(x, x, x)",
    },
    "norm-of-large-values": {
        "layers": "self.norm = nn.LayerNorm(4)",
        "forward": "h = self.norm(x * 1e6)",
    },
    "leaky-and-normed": {
        "layers": "self.norm = nn.LayerNorm(8)",
        "forward": "h = F.leaky_relu(self.norm(self.inner(x)), 0.2, True)",
    },
    "activated": {
        "layers": "self.inner = nn.Sequential(nn.Linear(4, 8), nn.ReLU(), nn.Linear(8, 8))"
    },
}


@pytest.mark.parametrize("name", FAULTS)
def test_the_fault_is_marked_and_mended(tmp_path, name):
    assert_mended_to(tmp_path, "weakened-model", *FAULTS[name])


@pytest.mark.parametrize("name", LOOK_ALIKES)
def test_a_look_alike_is_left_alone(tmp_path, name):
    assert_quiet(tmp_path, "weakened-model", LOOK_ALIKES[name])
