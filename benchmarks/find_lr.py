"""Train ten tasks at the rates that find_lr and torch-lr-finder suggest, and on a grid of rates.

Run: python benchmarks/find_lr.py   (needs `pip install torch-lr-finder`)
"""

import contextlib
import copy
import io
import itertools
import math
import time
from functools import partial
from pydoc_data.topics import topics

import matplotlib.pyplot as plt
import torch
import torch.nn.functional as F
from sklearn import datasets
from torch import nn, optim
from torch.utils.data import DataLoader, TensorDataset
from torch_lr_finder import LRFinder

import gradsleuth

STEPS, BATCH = 300, 32
GRID = [10 ** (notch / 2) for notch in range(-8, 2)]
# Every optimizer starts here, on the grid and whatever suits its task.
START = 1e-3
NEAR_THE_BEST = 0.9


class Lambda(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


def mlp(*widths, activation=nn.ReLU):
    layers = [
        part for pair in itertools.pairwise(widths) for part in (nn.Linear(*pair), activation())
    ]
    return nn.Sequential(*layers[:-1])


def standardised(x, y):
    x = torch.tensor(x).float()
    return (x - x.mean(0)) / x.std(0), torch.tensor(y)


def digits(*shape):
    x, y = datasets.load_digits(return_X_y=True)
    return torch.tensor(x / 16).float().reshape(-1, *shape), torch.tensor(y)


def tasks():
    """Each is (name, model, (inputs, targets), loss, optimizer)."""
    entropy, momentum = F.cross_entropy, partial(optim.SGD, momentum=0.9)
    yield "digits MLP, SGD", mlp(64, 64, 10), digits(64), entropy, optim.SGD

    convolution = nn.Conv2d(1, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten()
    model = nn.Sequential(*convolution, nn.Linear(72, 10))
    yield "digits CNN, momentum", model, digits(1, 8, 8), entropy, momentum

    layer = nn.TransformerEncoderLayer(16, 2, 32, dropout=0.0, batch_first=True)
    model = nn.Sequential(nn.Linear(16, 16), layer, nn.Flatten(), nn.Linear(64, 10))
    yield "digits Transformer, AdamW", model, digits(4, 16), entropy, optim.AdamW

    pixels = digits(64)[0]
    model = mlp(64, 32, 8, 32, 64, activation=nn.SiLU)
    yield "digits autoencoder, Adam", model, (pixels, pixels), F.mse_loss, optim.Adam

    x, y = standardised(*datasets.load_breast_cancer(return_X_y=True))
    data, loss = (x, y.float()[:, None]), F.binary_cross_entropy_with_logits
    yield "cancer logistic, Adagrad", nn.Linear(30, 1), data, loss, optim.Adagrad

    x, y = standardised(*datasets.make_friedman1(2000, noise=0.5, random_state=0))
    data = x, ((y - y.mean()) / y.std()).float()[:, None]
    yield "Friedman MLP, RMSprop", mlp(10, 32, 32, 1), data, F.mse_loss, optim.RMSprop

    data = standardised(*datasets.make_moons(2000, noise=0.15, random_state=0))
    model = mlp(2, 16, 16, 16, 2, activation=nn.Tanh)
    yield "moons tanh net, Nesterov", model, data, entropy, partial(momentum, nesterov=True)

    series = torch.randn(4000, 6, 1)
    model = nn.Sequential(nn.LSTM(1, 16, batch_first=True), Lambda(lambda out: out[0][:, -1]))
    data = series, series.amax(1)
    yield "running maximum LSTM, Adam", model.append(nn.Linear(16, 1)), data, F.mse_loss, optim.Adam

    text = torch.tensor([ord(c) % 32 for c in topics["specialnames"].lower() if c.isalpha()])
    windows = text.unfold(0, 4, 1)
    model = nn.Sequential(nn.Embedding(32, 8), nn.Flatten(), mlp(24, 64, 32, activation=nn.GELU))
    yield "next letter MLP, NAdam", model, (windows[:, :3], windows[:, 3]), entropy, optim.NAdam

    pairs, factors = torch.randint(20, (4000, 2)) + torch.tensor([0, 20]), torch.randn(40, 2)
    model = nn.Sequential(nn.Embedding(40, 4), Lambda(lambda e: e.prod(1).sum(1)))
    data = pairs, factors[pairs].prod(1).sum(1)
    yield "factorisation, momentum", model, data, F.mse_loss, momentum


def constant_loss(loss, targets):
    if loss is F.mse_loss:
        return targets.var(0, correction=0).mean()
    shares = targets.long().flatten().bincount() / len(targets)
    return torch.special.entr(shares).sum()


def skill_at(rate, model, loader, held_out, loss, make_optimizer):
    """1 - held-out loss / that of the best constant, after real training from the same weights."""
    torch.manual_seed(1)
    model = copy.deepcopy(model)
    optimizer = make_optimizer(model.parameters(), lr=rate)
    for x, y in itertools.islice(itertools.chain.from_iterable(itertools.repeat(loader)), STEPS):
        optimizer.zero_grad()
        loss(model(x), y).backward()
        optimizer.step()
    with torch.no_grad():
        x, y = held_out
        skill = float(1 - loss(model.eval()(x), y) / constant_loss(loss, y))
    return max(skill, 0.0) if math.isfinite(skill) else 0.0


def range_test(model, loader, loss, make_optimizer):
    """torch-lr-finder as its README uses it: 1e-7 to 100 in 100 steps, then the steepest point."""
    model = copy.deepcopy(model)
    finder = LRFinder(model, make_optimizer(model.parameters(), lr=1e-7), loss, device="cpu")
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
        finder.range_test(loader, end_lr=100, num_iter=100)
        return finder.plot(ax=plt.Figure().subplots())[1]


def timed(function, *args, **kwargs):
    start = time.process_time()
    return function(*args, **kwargs), time.process_time() - start


def main():
    torch.set_num_threads(1)
    torch.manual_seed(0)
    hits, seconds = [0, 0], [0.0, 0.0]
    print("| Task | Best on the grid | `find_lr` | torch-lr-finder |\n|---|---|---|---|")
    for name, model, (x, y), loss, make_optimizer in list(tasks()):
        torch.manual_seed(0)
        held_out, train = torch.randperm(len(x)).tensor_split([len(x) // 5])
        loader = DataLoader(TensorDataset(x[train], y[train]), BATCH, shuffle=True, drop_last=True)
        setup = model, loader, (x[held_out], y[held_out]), loss, make_optimizer
        best, best_rate = max((skill_at(rate, *setup), rate) for rate in GRID)
        optimizer = make_optimizer(model.parameters(), lr=START)
        sweep, ours = timed(gradsleuth.find_lr, model, loader, loss, optimizer=optimizer)
        steepest, theirs = timed(range_test, model, loader, loss, make_optimizer)
        cells = [f"{best:.2f} at {best_rate:.1g}"]
        for i, (rate, took) in enumerate([(sweep.best, ours), (steepest, theirs)]):
            skill = skill_at(rate, *setup) if rate else 0.0
            hits[i] += skill >= NEAR_THE_BEST * best
            seconds[i] += took
            cells.append(f"{skill:.2f} at {rate:.1g}" if rate else "no rate")
        print(f"| {name} | {' | '.join(cells)} |", flush=True)
    print(f"| Within 10% of the best | | {hits[0]} of 10 | {hits[1]} of 10 |")
    print(f"| CPU time to suggest, in all | | {seconds[0]:.0f} s | {seconds[1]:.0f} s |")


if __name__ == "__main__":
    main()
