"""The loss jumps when pre-training ends and tuning on another task begins."""

import torch
import torch.nn.functional as F
from torch import nn


def train(model, label, rate):
    optimizer = torch.optim.Adam(model.parameters(), lr=rate)
    for x in torch.randn(170, 64, 8):
        loss = F.cross_entropy(model(x), label(x))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    return loss.item()


torch.manual_seed(0)
model = nn.Sequential(nn.Linear(8, 32), nn.ReLU(), nn.Linear(32, 3))
first = train(model, lambda x: x[:, :3].argmax(1), 1e-2)
second = train(model, lambda x: x[:, 2:5].argmax(1), 8e-3)
print(f"loss {first:.3f}, then {second:.3f}")
