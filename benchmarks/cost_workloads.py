"""The training scripts whose cost benchmarks/cost.py measures. All of them are correct.

Run: python benchmarks/cost_workloads.py WORKLOAD STEPS [PEER]
The last line printed is JSON: the loop's time, and the process's memory along the way.
With DEVICE=cuda in the environment it trains on a GPU, and the time is the clock's.
"""

import contextlib
import json
import os
import resource
import sys
import time

import psutil
import torch
from torch import nn

ROWS = 16_384
# Memory is read this many times in a run.
READINGS = 10
DEVICE = os.environ.get("DEVICE", "cpu")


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


WORKLOADS = {
    "mlp": mlp,
    "transformer": transformer,
    "cnn": cnn,
    "large-transformer": large_transformer,
    "100M": lambda: stack(24, 2048, 8),
    "50-layers": lambda: stack(50, 16, 16),
    "500-layers": lambda: stack(500, 16, 16),
    "tiny": tiny,
}


@contextlib.contextmanager
def wired(peer, model, optimizer):
    """Attach a peer as its README says, with its defaults. Gives what to call after each step."""
    if peer == "torch-audit":
        from torch_audit import autopatch

        auditor = autopatch(model, optimizer=optimizer, every_n_steps=1000)
        yield lambda loss: None
        auditor.finish()
    elif peer == "torchmortem":
        from torchmortem import Autopsy

        with Autopsy(model, optimizer=optimizer) as autopsy:
            yield lambda loss: autopsy.step(loss=loss.item())
    else:
        yield lambda loss: None


def now():
    if DEVICE == "cpu":
        return time.process_time()
    torch.cuda.synchronize()
    return time.perf_counter()


def main(workload, steps, peer=""):
    torch.manual_seed(0)
    torch.set_float32_matmul_precision("highest" if DEVICE == "cpu" else "high")
    *parts, batch = WORKLOADS[workload]()
    model, x, y = (part.to(DEVICE) for part in parts)
    # The tiny one is there to make a million steps affordable, and Adam would triple its step.
    kind = torch.optim.SGD if workload == "tiny" else torch.optim.Adam
    optimizer, criterion = kind(model.parameters(), lr=1e-3), nn.CrossEntropyLoss()
    resident = []
    with wired(peer, model, optimizer) as stepped:
        started = now()
        for step in range(steps):
            rows = torch.randint(len(x), (batch,), device=DEVICE)
            optimizer.zero_grad()
            loss = criterion(model(x[rows]), y[rows])
            loss.backward()
            optimizer.step()
            stepped(loss)
            if (step + 1) % max(steps // READINGS, 1) == 0:
                resident.append(psutil.Process().memory_info().rss)
        loop = now() - started
    # Linux counts it in KiB.
    peak = 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    if DEVICE != "cpu":
        peak = torch.cuda.max_memory_allocated()
    print(json.dumps({"loop": loop, "peak": peak, "resident": resident, "loss": loss.item()}))


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]), *sys.argv[3:])
