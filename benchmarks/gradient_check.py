"""Time the gradient check on a 3M-parameter Transformer, on one core.

Run: python benchmarks/gradient_check.py
"""

import time

import torch
import torch.nn.functional as F
from torch import nn

import gradsleuth

VOCABULARY, WIDTH, LAYERS, ROWS, LENGTH = 256, 256, 6, 4, 32
# Differences for this many single parameters give the time for all of them.
SAMPLED = 20


def transformer():
    layer = nn.TransformerEncoderLayer(WIDTH, 4, 2 * WIDTH, batch_first=True)
    return nn.Sequential(
        nn.Embedding(VOCABULARY, WIDTH),
        nn.TransformerEncoder(layer, LAYERS),
        nn.Linear(WIDTH, VOCABULARY),
    )


def loss(logits, targets):
    return F.cross_entropy(logits.flatten(0, 1), targets.flatten())


@torch.no_grad()
def seconds_per_parameter(model, tokens, targets):
    model.double().eval()
    weights = model[-1].weight.view(-1)
    start = time.process_time()
    for index in range(SAMPLED):
        for move in (1e-6, -2e-6):
            weights[index] += move
            loss(model(tokens), targets)
        weights[index] += 1e-6
    return (time.process_time() - start) / SAMPLED


def main():
    torch.set_num_threads(1)
    torch.manual_seed(0)
    model, batch = transformer(), tuple(torch.randint(VOCABULARY, (2, ROWS, LENGTH)))
    check_gradients = gradsleuth.check_gradients
    start = time.process_time()
    result = check_gradients(model, batch, loss)
    seconds = time.process_time() - start
    count = sum(parameter.numel() for parameter in model.parameters())
    hours = count * seconds_per_parameter(model, *batch) / 3600
    print(f"{count:,} parameters in {len(result.errors)} tensors; {ROWS} rows of {LENGTH} tokens")
    print(f"check_gradients: {seconds:.1f} s of CPU time; {result}")
    print(f"one difference for each parameter: {hours:.0f} h, extrapolated from {SAMPLED}")


if __name__ == "__main__":
    main()
