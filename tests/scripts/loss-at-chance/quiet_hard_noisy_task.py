"""The labels are mostly noise, so the best possible loss is only a little under 0.693."""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
model = nn.Linear(8, 1)
optimizer = torch.optim.Adam(model.parameters(), lr=1e-2)
losses = []
for x in torch.randn(300, 256, 8):
    y = torch.bernoulli(torch.sigmoid(0.7 * x[:, :1]))
    loss = F.binary_cross_entropy_with_logits(model(x), y)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    losses.append(loss.item())
print(f"loss {sum(losses[:10]) / 10:.3f} to {sum(losses[-50:]) / 50:.3f}")
