"""A graph model reads every node in training and in validation; masks keep the labels apart."""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
y = torch.randint(3, (150,))
x = torch.randn(150, 8) + F.one_hot(y, 8)
linked = (torch.rand(150, 150) < torch.where(y[:, None] == y, 0.12, 0.02)).float() + torch.eye(150)
adjacency = linked / linked.sum(1, keepdim=True)
train_mask = torch.arange(150) < 100
model = nn.Sequential(nn.Linear(8, 16), nn.ReLU(), nn.Dropout(0.2), nn.Linear(16, 3))
optimizer = torch.optim.Adam(model.parameters(), lr=5e-3, weight_decay=5e-4)
for _ in range(100):
    model.train()
    optimizer.zero_grad()
    F.cross_entropy((adjacency @ model(x))[train_mask], y[train_mask]).backward()
    optimizer.step()
    model.eval()
    with torch.no_grad():
        val_loss = F.cross_entropy((adjacency @ model(x))[~train_mask], y[~train_mask]).item()
print(f"validation loss {val_loss:.3f}")
