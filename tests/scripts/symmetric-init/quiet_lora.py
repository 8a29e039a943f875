"""LoRA's second matrix starts at zero beside a frozen layer, and its rows part at once."""

import torch
import torch.nn.functional as F
from torch import nn


class LoRA(nn.Module):
    def __init__(self, base, rank):
        super().__init__()
        self.base = base.requires_grad_(False)
        self.down = nn.Linear(base.in_features, rank, bias=False)
        self.up = nn.Linear(rank, base.out_features, bias=False)
        nn.init.zeros_(self.up.weight)

    def forward(self, x):
        return self.base(x) + self.up(self.down(x))


torch.manual_seed(0)
model = LoRA(nn.Linear(16, 8), rank=2)
wanted = model.base.weight.T + torch.randn(16, 2) @ torch.randn(2, 8) / 6
optimizer = torch.optim.AdamW([p for p in model.parameters() if p.requires_grad], lr=1e-2)
for x in torch.randn(150, 32, 16):
    loss = F.mse_loss(model(x), x @ wanted + model.base.bias)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
print(f"loss {loss.item():.3f}")
