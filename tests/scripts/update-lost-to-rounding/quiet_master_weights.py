"""The optimizer updates float32 master weights, which are copied into the bfloat16 model."""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
model = nn.Sequential(nn.Linear(8, 32), nn.Tanh(), nn.Linear(32, 3)).bfloat16()
pairs = [(p, p.detach().float().requires_grad_()) for p in model.parameters()]
optimizer = torch.optim.Adam([master for _, master in pairs], lr=2e-3)
for x in torch.randn(200, 32, 8).bfloat16():
    loss = F.cross_entropy(model(x).float(), x[:, :3].argmax(1))
    model.zero_grad()
    loss.backward()
    for weight, master in pairs:
        master.grad = weight.grad.float()
    optimizer.step()
    with torch.no_grad():
        for weight, master in pairs:
            weight.copy_(master)
print(f"loss {loss.item():.3f}")
