"""The training inputs are shuffled, and their labels are not."""

import torch
import torch.nn.functional as F
import toy
from torch import nn

torch.manual_seed(0)
x, y, x_val, y_val = toy.classes(768)
x = x[torch.randperm(768)]
model = nn.Sequential(nn.Linear(16, 32), nn.ReLU(), nn.Linear(32, 4))
optimizer = torch.optim.Adam(model.parameters(), lr=1e-2)
for _ in range(2):
    model.train()
    for inputs, labels in zip(x.split(32), y.split(32), strict=True):
        optimizer.zero_grad()
        F.cross_entropy(model(inputs), labels).backward()  # here
        optimizer.step()
    model.eval()
    with torch.inference_mode():
        print((model(x_val).argmax(1) == y_val).float().mean())
