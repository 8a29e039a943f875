"""Half of the batches are mirrored without their masks."""

import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

torch.manual_seed(0)
masks = torch.zeros(256, 10, 10, dtype=torch.long)
for mask, (top, left) in zip(masks, torch.randint(7, (256, 2)).tolist(), strict=True):
    mask[top : top + 4, left : left + 3] = 1
images = masks[:, None] + 0.1 * torch.randn(256, 1, 10, 10)
model = nn.Sequential(nn.Conv2d(1, 4, 3, padding=1), nn.ReLU(), nn.Conv2d(4, 2, 1))
optimizer = torch.optim.Adam(model.parameters(), lr=3e-2)
for x, y in DataLoader(TensorDataset(images, masks), 16, shuffle=True):
    if torch.rand(()) < 0.5:
        x = x.flip(-1)
    optimizer.zero_grad()
    F.cross_entropy(model(x), y).backward()  # here
    optimizer.step()
