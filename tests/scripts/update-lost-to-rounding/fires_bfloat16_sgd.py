"""The weights are bfloat16, and most of SGD's updates are too small to change them."""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
x = torch.randn(1024, 8).to(torch.bfloat16)
y = x[:, :4].argmax(1)
model = nn.Sequential(nn.Linear(8, 64), nn.Tanh(), nn.Linear(64, 4)).to(torch.bfloat16)  # here
optimizer = torch.optim.SGD(model.parameters(), lr=6e-3)  # here
for _ in range(50):
    total = 0.0
    for rows in torch.randperm(len(x)).split(128):
        optimizer.zero_grad()
        loss = F.cross_entropy(model(x[rows]).float(), y[rows])
        loss.backward()
        optimizer.step()  # here
        total += loss.item()
print(f"loss {total / 8:.3f}")
