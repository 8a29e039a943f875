"""Heavy smoothing, dropout and a penalty keep the loss far above 0."""

import torch
import torch.nn.functional as F
import toy
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

torch.manual_seed(0)
model = nn.Sequential(nn.Linear(16, 32), nn.ReLU(), nn.Dropout(0.3), nn.Linear(32, 4))
optimizer = torch.optim.Adam(model.parameters(), lr=1e-2)
for _ in range(5):
    for x, y in DataLoader(TensorDataset(*toy.classes()[:2]), 32, shuffle=True):
        penalty = sum(weight.square().sum() for weight in model.parameters())
        loss = F.cross_entropy(model(x), y, label_smoothing=0.5) + 1e-2 * penalty
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
