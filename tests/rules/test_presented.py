"""Which evaluations a script presents as held out. `net` is the model, and `x` was trained on."""

import ast

import pytest

from gradsleuth.rules.data.presented import as_held_out
from gradsleuth.source import tree
from gradsleuth.source.code import Code, span_of

SCORE = "def score(rows):\n    return loss(net(rows))\n"
TEST = "def score(rows):\n    a = loss(net(rows))\n    print(f'Test set: loss {a:.2f}')\n"
HELD_OUT = [
    "val_loss = loss(net(x))",
    "testAcc = accuracy(net(x))",
    "out = net(x)\nhits += right(out)\nprint(f'epoch {e} test accuracy {hits / n:.3f}')",
    "print('validation loss', loss(net(x)))",
    "history['val_loss'].append(loss(net(x)))",
    "self.log('valid/acc', accuracy(net(x)))",
    "log({'train': a, 'held-out': loss(net(x))})",
    "for a, b in test_loader:\n    total += loss(net(a), b)",
    "total = sum(loss(net(a), b) for a, b in loaders['dev_set'])",
    "a = loss(net(x_val))",
    SCORE + "val_acc = score(train_loader)",
    SCORE + "print(f'train {other:.2f} test {score(x):.2f}')",
    TEST + "score(x)",
]
HONEST = [
    "a = loss(net(x))\nprint('final loss', a)",
    "train_loss = loss(net(x))\ngap = val_loss - train_loss\nprint('test gap', gap)",
    "loss_val = loss(net(x)).item()",
    "valid_tokens = count(net(x))",
    "std_dev = net(x).std()",
    "latest = loss(net(x))",
    "print('overfit test:', loss(net(x)))",
    "print('train/val', loss(net(x)), other)",
    "print('train {} test {}'.format(loss(net(x)), other))",
    "print('test', other, 'all rows', loss(net(x)))",
    "a = loss(net(x))\na = other\nprint('test', a)",
    "out = net(x)\nval_loss = loss(out[val_mask])",
    "for rows in (train_loader, val_loader):\n    a = loss(net(rows))",
    SCORE + "print(f'train {score(x):.2f} test {other:.2f}')",
    SCORE + "fitted, test_loss = score(x), other",
    TEST + "score(train_loader)",
]


def presented(source):
    calls = tree.calls(ast.parse(source), "net") + tree.calls(ast.parse(source), "score")
    sites = {site: span_of("t.py", call) for site, call in enumerate(calls, 1)}
    return as_held_out(Code({"t.py": source}, sites, {1: 2}), 1, training_site=0)


@pytest.mark.parametrize("source", HELD_OUT)
def test_a_figure_that_is_called_held_out(source):
    assert presented(source)


@pytest.mark.parametrize("source", HONEST)
def test_a_figure_that_is_not(source):
    assert not presented(source)
