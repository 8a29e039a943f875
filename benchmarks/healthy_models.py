"""The small, soundly built models that the healthy sweep trains."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch
from torch import nn

FLAT = (16,)
IMAGE = (1, 8, 8)
SEQUENCE = (6, 8)
WIDTH = 32


@dataclass(frozen=True)
class Architecture:
    build: Callable[[int], nn.Module]  # from the number of outputs
    shape: tuple[int, ...]
    max_steps: int  # lower for the costly models, to keep the sweep quick


def mlp(depth: int, activation: type[nn.Module], outputs: int, *, extra=None) -> nn.Module:
    model = nn.Sequential()
    for index in range(depth):
        layer = nn.Linear(WIDTH if index else FLAT[0], WIDTH)
        if depth > 3:
            # PyTorch's default init is too narrow for a deep plain stack.
            gain = "tanh" if activation is nn.Tanh else "relu"
            nn.init.kaiming_normal_(layer.weight, nonlinearity=gain)
            nn.init.zeros_(layer.bias)
        if activation is nn.Sigmoid:
            # A sigmoid has a quarter of tanh's slope.
            nn.init.xavier_uniform_(layer.weight, gain=4)
        model.extend([layer, extra(), activation()] if extra else [layer, activation()])
    return model.append(nn.Linear(WIDTH, outputs))


def cnn(outputs: int, *, batch_norm: bool) -> nn.Module:
    norm = nn.BatchNorm2d if batch_norm else nn.Identity
    first = [nn.Conv2d(1, 6, 3, stride=2, padding=1), norm(6), nn.ReLU()]
    second = [nn.Conv2d(6, 12, 3, padding=1), norm(12), nn.ReLU(), nn.MaxPool2d(2)]
    return nn.Sequential(*first, *second, nn.Flatten(), nn.Linear(48, outputs))


class Residual(nn.Module):
    def __init__(self, outputs: int, *, zero_init: bool) -> None:
        super().__init__()
        self.stem = nn.Linear(FLAT[0], WIDTH)
        self.branches = nn.ModuleList()
        for _ in range(3):
            last = nn.Linear(WIDTH, WIDTH)
            if zero_init:
                nn.init.zeros_(last.weight)
            norm = nn.Identity() if zero_init else nn.LayerNorm(WIDTH)
            self.branches.append(nn.Sequential(norm, nn.Linear(WIDTH, WIDTH), nn.ReLU(), last))
        self.head = nn.Linear(WIDTH, outputs)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        stream = self.stem(x)
        for branch in self.branches:
            stream = stream + branch(stream)
        return self.head(stream)


class Recurrent(nn.Module):
    def __init__(self, cell: type[nn.RNNBase], outputs: int) -> None:
        super().__init__()
        self.rnn = cell(SEQUENCE[1], 24, batch_first=True)
        self.head = nn.Linear(24, outputs)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.head(self.rnn(x)[0][:, -1])


class Transformer(nn.Module):
    def __init__(self, outputs: int, *, norm_first: bool) -> None:
        super().__init__()
        self.embed = nn.Linear(SEQUENCE[1], 16)
        self.position = nn.Parameter(0.02 * torch.randn(SEQUENCE[0], 16))
        self.block = nn.TransformerEncoderLayer(16, 2, 32, batch_first=True, norm_first=norm_first)
        self.head = nn.Linear(16, outputs)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.head(self.block(self.embed(x) + self.position).mean(1))


ARCHITECTURES = {
    "linear": Architecture(partial(nn.Linear, FLAT[0]), FLAT, 1000),
    "mlp-1-relu": Architecture(partial(mlp, 1, nn.ReLU), FLAT, 1000),
    "mlp-1-sigmoid": Architecture(partial(mlp, 1, nn.Sigmoid), FLAT, 1000),
    "mlp-2-tanh": Architecture(partial(mlp, 2, nn.Tanh), FLAT, 1000),
    "mlp-2-dropout": Architecture(
        partial(mlp, 2, nn.SiLU, extra=partial(nn.Dropout, 0.2)), FLAT, 1000
    ),
    "mlp-3-relu": Architecture(partial(mlp, 3, nn.ReLU), FLAT, 1000),
    "mlp-3-batchnorm": Architecture(
        partial(mlp, 3, nn.LeakyReLU, extra=partial(nn.BatchNorm1d, WIDTH)), FLAT, 400
    ),
    "mlp-4-gelu": Architecture(partial(mlp, 4, nn.GELU), FLAT, 400),
    "mlp-5-tanh": Architecture(partial(mlp, 5, nn.Tanh), FLAT, 400),
    "mlp-8-relu": Architecture(partial(mlp, 8, nn.ReLU), FLAT, 400),
    "cnn": Architecture(partial(cnn, batch_norm=False), IMAGE, 400),
    "cnn-batchnorm": Architecture(partial(cnn, batch_norm=True), IMAGE, 400),
    "residual-layernorm": Architecture(partial(Residual, zero_init=False), FLAT, 400),
    "residual-zero-init": Architecture(partial(Residual, zero_init=True), FLAT, 400),
    "lstm": Architecture(partial(Recurrent, nn.LSTM), SEQUENCE, 400),
    "gru": Architecture(partial(Recurrent, nn.GRU), SEQUENCE, 400),
    "transformer-post-norm": Architecture(partial(Transformer, norm_first=False), SEQUENCE, 200),
    "transformer-pre-norm": Architecture(partial(Transformer, norm_first=True), SEQUENCE, 200),
}
