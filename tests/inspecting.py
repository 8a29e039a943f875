"""Scripts of each form of data, inspected in this process."""

import io

from tracing import trace_source

from gradsleuth.inspection.whole import inspection_of
from gradsleuth.report.inspection import show_inspection
from gradsleuth.report.terminal import Terminal

EXAMPLES = "gradsleuth.experiments.examples.observer:Examples"
HEAD = """\
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

torch.manual_seed(0)
"""
LOOP = """
optimizer = torch.optim.Adam(model.parameters(), 0.02)
for epoch in range(2):
    for x, y in DataLoader(train, 16):
        loss = {loss}
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    with torch.no_grad():
        for x, y in DataLoader(held, 16):
            loss = {loss}
"""
CLASSES = "F.cross_entropy(model(x), y)"
# Bright on the left or on the right. Held-out row 21 has the wrong label.
IMAGES = """
labels = torch.arange(120) % 2
images = torch.rand(120, 3, 8, 8) / 5
images[labels == 0, :, :, :4] += 0.8
images[labels == 1, :, :, 4:] += 0.8
labels[80 + 21] = 0
train = TensorDataset((images[:80] - 0.5) / 0.2, labels[:80])
held = TensorDataset((images[80:] - 0.5) / 0.2, labels[80:])
train.classes = held.classes = ["left", "right"]
model = nn.Sequential(nn.Flatten(), nn.Linear(192, 2))
"""
UNNORMALISED = IMAGES.replace("(images[80:] - 0.5) / 0.2", "images[80:]")
# Each row is "a b + c d" or the like, and only what follows the plus is to be learnt.
TEXT = """
stoi = {word: number for number, word in enumerate("<pad> + one two three four".split())}
ids = torch.randint(2, 6, (64, 6))
ids[:, 2], ids[:, 5] = 1, 0
ids[0] = torch.tensor([2, 3, 1, 4, 5, 0])
labels = ids.clone()
labels[:, :3] = labels[:, 5] = -100
train, held = TensorDataset(ids[:48], labels[:48]), TensorDataset(ids[48:], labels[48:])
model = nn.Sequential(nn.Embedding(6, 8, padding_idx=0), nn.Linear(8, 6))
"""
NEXT_TOKEN = "F.cross_entropy(model(x)[:, :-1].flatten(0, 1), y[:, 1:].flatten())"


def script(setup, loss=CLASSES):
    return HEAD + setup + LOOP.format(loss=loss)


def inspected(folder, source, **options):
    return inspection_of(trace_source(folder, source, observers=(EXAMPLES,)).result, **options)


def printed(inspection, **options):
    show_inspection(inspection, Terminal(stream := io.StringIO(), **options))
    return stream.getvalue()
