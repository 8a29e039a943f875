"""A tiny training around a few lines that prepare `x_train`, `y_train`, `x_test` and `y_test`."""

import textwrap

from tracing import assert_found_and_mended, trace_source

START = """\
import numpy as np
import pandas as pd
import torch
from sklearn.model_selection import GroupShuffleSplit, KFold, train_test_split
from torch import nn
from torch.utils.data import DataLoader, Dataset, TensorDataset

torch.manual_seed(0)
rng = np.random.default_rng(0)
x = rng.normal(size=(200, 8))
y = (x[:, 0] > 0).astype(int)
"""
SPLIT = "x_train, y_train, x_test, y_test = x[:150], y[:150], x[150:], y[150:]\n"
TENSORS = """\
train = TensorDataset(torch.tensor(np.asarray(x_train)).float(), torch.tensor(np.asarray(y_train)))
test = TensorDataset(torch.tensor(np.asarray(x_test)).float(), torch.tensor(np.asarray(y_test)))
"""
LOOP = """\
model = nn.Sequential(nn.Flatten(), nn.Linear(train[0][0].numel(), {outputs}))
optimizer = torch.optim.SGD(model.parameters(), 0.1)
for inputs, labels in DataLoader(train, 15, shuffle=True):
    optimizer.zero_grad()
{step}
    loss.backward()
    optimizer.step()
with torch.no_grad():
    for given, truth in DataLoader(test, 50):
        print({loss}(model(given), truth).item())
"""


def script(data, step="loss = {loss}(model(inputs), labels)", regression=False):
    """`SPLIT` in the data stands for the usual split, which otherwise comes last."""
    data = textwrap.dedent(data).lstrip("\n")
    is_split = "SPLIT" in data or "x_test" in data or "\ntest =" in data
    data = data.replace("SPLIT\n", SPLIT) + ("" if is_split else SPLIT)
    loss = "nn.functional." + ("mse_loss" if regression else "cross_entropy")
    step = textwrap.indent(textwrap.dedent(step).strip().format(loss=loss), "    ")
    loop = LOOP.format(outputs=1 if regression else 2, step=step, loss=loss)
    return START + data + ("" if "\ntest =" in data else TENSORS) + loop


def assert_mended(folder, rule, *parts, **options):
    return assert_found_and_mended(folder, script(*parts, **options), rule)


def assert_quiet(folder, rule, *parts, **options):
    assert not trace_source(folder, script(*parts, **options)).found(rule)
