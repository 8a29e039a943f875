"""The models that cost_workloads.py trains. Each comes with its data, labels and batch size."""

import torch
from torch import nn

ROWS = 16_384


class Encoder(nn.Module):
    def __init__(self, vocabulary=256, length=32, width=128, depth=4):
        super().__init__()
        self.tokens = nn.Embedding(vocabulary, width)
        self.places = nn.Parameter(0.02 * torch.randn(length, width))
        layer = nn.TransformerEncoderLayer(width, 4, 2 * width, batch_first=True)
        self.layers = nn.TransformerEncoder(layer, depth)
        self.head = nn.Linear(width, 10)

    def forward(self, tokens):
        return self.head(self.layers(self.tokens(tokens) + self.places)[:, 0])


class Residual(nn.Module):
    def __init__(self, *layers):
        super().__init__()
        self.body = nn.Sequential(*layers)

    def forward(self, x):
        return torch.relu(x + self.body(x))


def convolution(given, made, stride=1):
    return nn.Conv2d(given, made, 3, stride, 1, bias=False), nn.BatchNorm2d(made)


def vectors(width, rows=ROWS):
    x = torch.randn(rows, width)
    return x, (x @ torch.randn(width, 10)).argmax(1)


def mlp():
    layers = nn.Linear(784, 256), nn.ReLU(), nn.Linear(256, 128), nn.ReLU(), nn.Linear(128, 10)
    return nn.Sequential(*layers), *vectors(784), 64


def transformer():
    tokens = torch.randint(256, (ROWS, 32))
    return Encoder(), tokens, tokens[:, 0] % 10, 8


def large_transformer():
    tokens = torch.randint(256, (ROWS, 512))
    model = Encoder(length=512, width=768, depth=12)
    for layer in model.layers.layers:
        layer.norm_first = True
    return model, tokens, tokens[:, 0] % 10, 32


def cnn():
    layers = []
    for given, made, stride in ((3, 16, 1), (16, 32, 2), (32, 64, 2)):
        block = Residual(*convolution(made, made), nn.ReLU(), *convolution(made, made))
        layers += [*convolution(given, made, stride), nn.ReLU(), block]
    model = nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(64, 10))
    images = torch.randn(ROWS // 4, 3, 32, 32)
    return model, images, (images.mean((2, 3)) @ torch.randn(3, 10)).argmax(1), 16


def stack(blocks, width, batch):
    layers = [Residual(nn.LayerNorm(width), nn.Linear(width, width)) for _ in range(blocks)]
    model = nn.Sequential(*layers, nn.LayerNorm(width), nn.Linear(width, 10))
    return model, *vectors(width, 1024), batch


def tiny():
    return nn.Sequential(nn.Linear(8, 10)), *vectors(8), 8


MODELS = {
    "mlp": mlp,
    "transformer": transformer,
    "cnn": cnn,
    "large-transformer": large_transformer,
    "100M": lambda: stack(24, 2048, 8),
    "50-layers": lambda: stack(50, 16, 16),
    "500-layers": lambda: stack(500, 16, 16),
    "tiny": tiny,
}


class RMSNorm(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.weight = nn.Parameter(torch.ones(width))

    def forward(self, x):
        return self.weight * x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-6)


def add_rms_norms(model):
    """One before the last layer, and one in place of each LayerNorm."""
    for parent in list(model.modules()):
        for name, child in parent.named_children():
            if isinstance(child, nn.LayerNorm):
                setattr(parent, name, RMSNorm(child.normalized_shape))
    name, head = list(model.named_children())[-1]
    setattr(model, name, nn.Sequential(RMSNorm(head.in_features), head))
