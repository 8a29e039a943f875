"""A pre-norm residual stream grows with depth by design, and a last norm brings it back."""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
blocks = [nn.Sequential(nn.LayerNorm(16), nn.Linear(16, 16), nn.GELU()) for _ in range(5)]
for block in blocks:
    nn.init.kaiming_normal_(block[1].weight)
head = nn.Sequential(nn.LayerNorm(16), nn.Linear(16, 3))
optimizer = torch.optim.SGD(nn.ModuleList([*blocks, head]).parameters(), lr=0.05, momentum=0.9)
for x in torch.randn(120, 64, 16):
    stream = x
    for block in blocks:
        stream = stream + block(stream)
    loss = F.cross_entropy(head(stream), x[:, :3].argmax(1))
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
print(f"loss {loss.item():.3f}")
