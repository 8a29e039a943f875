"""The smallest training around a model's layers and its forward pass."""

import textwrap

from tracing import assert_found_and_mended, trace_source

_SCRIPT = """\
import numpy as np
import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
x, y = torch.randn(6, 10, 4), torch.arange(6) % 3
{data}

class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.inner, self.head = nn.Linear(4, 8), nn.LazyLinear(3)
{layers}

    def forward(self, x):
{forward}
        return self.head(h.tanh().flatten(1))


model = Net()
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
{setup}
for step in range(3):
{loss}
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
"""


def script(
    forward="h = self.inner(x)",
    *,
    data="",
    layers="",
    setup="",
    loss="loss = F.cross_entropy(model(x), y)",
):
    forward, layers = (textwrap.indent(part, " " * 8) for part in (forward, layers))
    loss = textwrap.indent(loss, " " * 4)
    return _SCRIPT.format(data=data, layers=layers, forward=forward, setup=setup, loss=loss)


def assert_mended_to(folder, rule, parts, expected):
    """The marked line is found, and the first edit writes `expected`, which is then left alone."""
    _, after = assert_found_and_mended(folder, script(**parts), rule)
    assert expected in after.path.read_text()
    assert not after.found(rule)


def assert_quiet(folder, rule, parts):
    assert not trace_source(folder, script(**parts)).found(rule)
