import pytest
from flow.tiny import assert_mended_to, assert_quiet

FAULTS = {
    "pooling": (
        {
            "forward": "h = self.inner(x)\n"
            "w = h[..., :1].softmax(dim=0)  # here\n"
            "h = (w * h).sum(dim=1)"
        },
        "softmax(dim=1)",
    ),
    "attention": (
        {"forward": "h = self.inner(x)\nw = F.softmax(h @ h.mT, dim=1)  # here\nh = w @ h"},
        "dim=2",
    ),
    "time-major": (
        {"layers": "self.rnn = nn.GRU(4, 5)  # here", "forward": "h, _ = self.rnn(x)"},
        "batch_first=True",
    ),
    "flip": ({"forward": "h = self.inner(x)\nh = h + h.flip(0)  # here"}, "h.flip(2)"),
    "last-row": ({"data": "x = x[:, :6]", "forward": "h = self.inner(x)[-1]  # here"}, "[:, -1]"),
    "dropped-axis": (
        {"data": "x = torch.rand(6, 6)", "forward": "h = x / x.sum(1)  # here"},
        "x.sum(1)[:, None]",
    ),
    "positions": (
        {
            "layers": "self.table = torch.randn(50, 1, 4)",
            "forward": "h = x + self.table[: x.size(0)]  # here",
        },
        "self.table[:x.size(1)].transpose(0, 1)",
    ),
}
LOOK_ALIKES = {
    "transposed-for-the-layer": {
        "layers": "self.rnn = nn.GRU(4, 5)",
        "forward": "h = self.rnn(x.transpose(0, 1))[0][-1]",
    },
    "as-many-features-as-rows": {
        "layers": "self.inner = nn.Linear(4, 6)",
        "forward": "h = self.inner(x).mean(1).softmax(1)",
    },
}


@pytest.mark.parametrize("name", FAULTS)
def test_the_fault_is_marked_and_mended(tmp_path, name):
    assert_mended_to(tmp_path, "wrong-axis", *FAULTS[name])


@pytest.mark.parametrize("name", LOOK_ALIKES)
def test_a_look_alike_is_left_alone(tmp_path, name):
    assert_quiet(tmp_path, "wrong-axis", LOOK_ALIKES[name])
