import pytest
from flow.tiny import assert_mended_to, assert_quiet

FAULTS = {
    "time-and-channels": ({"forward": "h = x.reshape(6, 4, 10)  # here"}, "x.transpose(1, 2)"),
    "mask-for-each-head": (
        {
            "layers": "self.attend = nn.MultiheadAttention(4, 2, batch_first=True)",
            "forward": "mask = (x @ x.mT < 0).repeat(2, 1, 1)  # here\n"
            "h, _ = self.attend(x, x, x, attn_mask=mask)",
        },
        "repeat_interleave(2, dim=0)",
    ),
    "channels-last": (
        {
            "data": "x = np.ones((6, 5, 5, 3), 'f')\nx = x.reshape(-1, 3, 5, 5)  # here",
            "forward": "h = x",
            "loss": "loss = F.cross_entropy(model(torch.tensor(x)), y)",
        },
        "x.transpose(0, 3, 1, 2)",
    ),
    "heads-split": (
        {"forward": "h = self.inner(x).view(6, 2, 10, 4)  # here"},
        ".reshape(6, 10, 2, 4).transpose(1, 2)",
    ),
    "both-directions": (
        {
            "layers": "self.rnn = nn.GRU(4, 5, batch_first=True, bidirectional=True)",
            "forward": "_, h = self.rnn(x)\nh = h.view(len(x), -1)  # here",
        },
        "h.transpose(0, 1).reshape(len(x), -1)",
    ),
    "patches": (
        {"data": "x = torch.randn(6, 1, 8, 8)", "forward": "h = x.view(6, 16, 4)  # here"},
        "(-1, 1, 4, 2, 4, 2).permute(0, 2, 4, 1, 3, 5)",
    ),
    "split-in-another-order": (
        {"forward": "h = x.flatten(1)\nh = h.view(6, 4, 10)  # here"},
        "h.reshape(6, 10, 4).transpose(1, 2)",
    ),
    "tiled": (
        {
            "forward": "first = x[:, 0, 0].repeat(10)  # here\n"
            "h = (first * x[..., 1].flatten()).view(6, 10)"
        },
        "repeat_interleave(10, dim=0)",
    ),
}
LOOK_ALIKES = {
    "heads": {
        "forward": "h = x.view(6, 10, 2, 2).transpose(1, 2)\n"
        "h = h.transpose(1, 2).reshape(6, 10, 4)"
    },
    "steps-as-rows": {"forward": "h = self.inner(x.view(-1, 4)).view(6, 10, 8)"},
}


@pytest.mark.parametrize("name", FAULTS)
def test_the_fault_is_marked_and_mended(tmp_path, name):
    assert_mended_to(tmp_path, "scrambled-axes", *FAULTS[name])


@pytest.mark.parametrize("name", LOOK_ALIKES)
def test_a_look_alike_is_left_alone(tmp_path, name):
    assert_quiet(tmp_path, "scrambled-axes", LOOK_ALIKES[name])
