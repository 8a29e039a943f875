"""Small seeded data sets for the test scripts.

Each function returns (x_train, y_train, x_val, y_val): n training rows and n // 2 validation rows
in random order, with unit-scale float32 inputs. None of them touches the global random state.
"""

import torch


def classes(n=512, features=16, classes=4, seed=0):
    """Two Gaussian blobs per class, so that a hidden layer helps. Labels are long, (N,)."""
    rng = torch.Generator().manual_seed(seed)
    centres = torch.randn(2 * classes, features, generator=rng)
    centres *= 4 / centres.norm(dim=1, keepdim=True)
    blob = torch.randperm(_rows(n), generator=rng) % len(centres)
    x = centres[blob] + torch.randn(_rows(n), features, generator=rng)
    return _split(_standardise(x), blob % classes, n)


def binary(n=512, features=16, seed=0):
    """Two even classes. Labels are float 0 or 1, (N,)."""
    x_train, y_train, x_val, y_val = classes(n, features, 2, seed)
    return x_train, y_train.float(), x_val, y_val.float()


def regression(n=512, features=8, seed=0):
    """A slope, a kink and a little noise. Targets have unit variance, (N, 1)."""
    rng = torch.Generator().manual_seed(seed)
    x = torch.randn(_rows(n), features, generator=rng)
    directions = torch.randn(features, 2, generator=rng)
    slope, kink = (x @ (directions / directions.norm(dim=0))).chunk(2, dim=1)
    y = slope + kink.abs() + 0.1 * torch.randn(_rows(n), 1, generator=rng)
    return _split(x, _standardise(y), n)


def images(n=512, classes=4, seed=0):
    """One blocky pattern per class under pixel noise, (N, 1, 8, 8). Labels are long, (N,)."""
    rng = torch.Generator().manual_seed(seed)
    patterns = torch.randn(classes, 1, 4, 4, generator=rng)
    patterns = patterns.repeat_interleave(2, dim=2).repeat_interleave(2, dim=3)
    y = torch.randperm(_rows(n), generator=rng) % classes
    x = 0.45 * patterns[y] + torch.randn(_rows(n), 1, 8, 8, generator=rng)
    return _split((x - x.mean()) / x.std(), y, n)


def sequences(n=512, length=8, features=4, seed=0):
    """A fading sum over time of inputs (N, length, features). Targets are (N, 1), unit variance."""
    rng = torch.Generator().manual_seed(seed)
    x = torch.randn(_rows(n), length, features, generator=rng)
    direction = torch.randn(features, generator=rng)
    fade = 0.8 ** torch.arange(length - 1, -1, -1.0)
    y = (x @ (direction / direction.norm()) * fade).sum(dim=1, keepdim=True)
    y += 0.1 * torch.randn(_rows(n), 1, generator=rng)
    return _split(x, _standardise(y), n)


def _rows(n):
    return n + n // 2


def _standardise(values):
    return (values - values.mean(dim=0)) / values.std(dim=0)


def _split(x, y, n):
    return x[:n].clone(), y[:n].clone(), x[n:].clone(), y[n:].clone()
