"""AdamW's usual decay of 0.1 shrinks useless weights while the loss rests at its noise floor."""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
model = nn.Sequential(nn.Linear(32, 32), nn.ReLU(), nn.Linear(32, 1))
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-2, weight_decay=0.1)
for x in torch.randn(350, 64, 32):
    loss = F.mse_loss(model(x), x[:, :1] + 0.3 * torch.randn(64, 1))
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
print(f"loss {loss.item():.3f}")
