"""One image per step gives BatchNorm and a per-pixel loss 256 values each, which is plenty."""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
model = nn.Sequential(
    nn.Conv2d(1, 8, 3, padding=1), nn.BatchNorm2d(8), nn.ReLU(), nn.Conv2d(8, 2, 1)
)
optimizer = torch.optim.Adam(model.parameters(), lr=1e-2)
for image in torch.randn(150, 1, 1, 16, 16):
    mask = (F.avg_pool2d(image, 3, stride=1, padding=1)[:, 0] > 0).long()
    loss = F.cross_entropy(model(image), mask)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
print(f"loss {loss.item():.3f}")
