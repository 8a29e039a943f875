import pytest
from flow.tiny import assert_mended_to, assert_quiet

FAULTS = {
    "last-step": (
        {
            "data": "x = torch.randint(1, 9, (6, 10)).tril(2)",
            "layers": "self.embed = nn.Embedding(9, 4)\nself.rnn = nn.GRU(4, 5, batch_first=True)",
            "forward": "h, _ = self.rnn(self.embed(x))\nh = h[:, -1]  # here",
        },
        "is_real.sum(1) - 1]",
    ),
    "final-state": (
        {
            "data": "x = torch.randint(1, 9, (6, 10)).tril(2)",
            "layers": "self.embed = nn.Embedding(9, 4)\nself.rnn = nn.GRU(4, 5, batch_first=True)",
            "forward": "_, h = self.rnn(self.embed(x))  # here\nh = h[-1]",
        },
        "pack_padded_sequence",
    ),
    "mean": (
        {
            "data": "x = torch.randint(1, 9, (6, 10)).tril(2)",
            "layers": "self.embed = nn.Embedding(9, 4)",
            "forward": "x = self.embed(x)\nh = x.mean(1)  # here",
        },
        "(x * is_real[:, :, None]).sum(1)",
    ),
    "attention": (
        {
            "data": "x = torch.randint(1, 9, (6, 10)).tril(2)",
            "layers": "self.embed = nn.Embedding(9, 4)\n"
            "self.attend = nn.MultiheadAttention(4, 1, batch_first=True)",
            "forward": "h = self.embed(x)\nh, _ = self.attend(h, h, h)  # here",
        },
        "key_padding_mask=~is_real",
    ),
    "polarity": (
        {
            "data": "x = torch.randint(1, 9, (6, 10)).tril(2)",
            "layers": "self.embed = nn.Embedding(9, 4)\n"
            "self.attend = nn.MultiheadAttention(4, 1, batch_first=True)",
            "forward": "h = self.embed(x)\n"
            "mask = x != 0  # here\n"
            "h, _ = self.attend(h, h, h, key_padding_mask=mask)",
        },
        "x == 0",
    ),
    "labels": (
        {
            "data": "x = torch.randint(1, 9, (6, 10)).tril(2)\ny = x.clamp(max=2)",
            "layers": "self.embed = nn.Embedding(9, 4)",
            "forward": "h = self.embed(x.flatten())",
            "loss": "loss = F.cross_entropy(model(x), y.flatten())  # here",
        },
        "ignore_index=0",
    ),
}
LOOK_ALIKES = {
    "no-padding": {
        "data": "x = torch.randint(9, (6, 10))",
        "layers": "self.embed = nn.Embedding(9, 4)",
        "forward": "h = self.embed(x).mean(1)",
    },
}


@pytest.mark.parametrize("name", FAULTS)
def test_the_fault_is_marked_and_mended(tmp_path, name):
    assert_mended_to(tmp_path, "padding-counted", *FAULTS[name])


@pytest.mark.parametrize("name", LOOK_ALIKES)
def test_a_look_alike_is_left_alone(tmp_path, name):
    assert_quiet(tmp_path, "padding-counted", LOOK_ALIKES[name])
