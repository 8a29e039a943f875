"""A weighted sampler evens out a rare class, which the model then finds."""

import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, TensorDataset, WeightedRandomSampler

torch.manual_seed(0)
y = (torch.rand(4000) < 0.03).long()
x = torch.randn(4000, 6) + 0.9 * y[:, None]
sampler = WeightedRandomSampler((1 / y.bincount())[y], num_samples=64 * 120)
model = nn.Linear(6, 2)
optimizer = torch.optim.Adam(model.parameters(), lr=2e-2)
for inputs, labels in DataLoader(TensorDataset(x, y), batch_size=64, sampler=sampler):
    loss = F.cross_entropy(model(inputs), labels)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
with torch.no_grad():
    print(f"recall {model(x[y == 1]).argmax(1).float().mean():.2f}")
