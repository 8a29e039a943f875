"""The held-out hits are divided by the number of training rows, and logged."""

import logging
import sys

import torch
import torch.nn.functional as F
from torch import nn, optim
from toy import classes

torch.manual_seed(0)
x, y, x_val, y_val = classes()
model = nn.Sequential(nn.Linear(16, 32), nn.ReLU(), nn.Linear(32, 4))
optimizer = optim.Adam(model.parameters(), lr=0.02)


def train():
    for rows in torch.randperm(len(x)).split(64):
        optimizer.zero_grad()
        F.cross_entropy(model(x[rows]), y[rows]).backward()
        optimizer.step()


@torch.no_grad()
def validate():
    hits = 0
    for inputs, labels in zip(x_val.split(64), y_val.split(64), strict=True):
        hits += (model(inputs).argmax(1) == labels).sum().item()
    return len(x_val), 100 * hits / len(x)  # here


log = logging.Logger("train")
log.addHandler(logging.StreamHandler(sys.stdout))
for _ in range(3):
    train()
    rows, accuracy = validate()
    log.info("%d rows, validation accuracy: %.1f", rows, accuracy)
