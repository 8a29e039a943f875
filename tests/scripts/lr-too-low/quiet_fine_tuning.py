"""A model that already fits well is tuned gently, so a tiny rate and a slow fall are right."""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
truth = torch.randn(16, 4) / 4
model = nn.Linear(16, 4)
model.load_state_dict({"weight": truth.T + 0.01 * torch.randn(4, 16), "bias": torch.zeros(4)})
optimizer = torch.optim.AdamW(model.parameters(), lr=2e-5)
losses = []
for x in torch.randn(300, 64, 16):
    loss = F.mse_loss(model(x), x @ truth + 0.05 * torch.randn(64, 4))
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    losses.append(loss.item())
print(f"loss {sum(losses[:20]) / 20:.4f} to {sum(losses[-20:]) / 20:.4f}")
