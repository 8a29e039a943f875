"""Rows are duplicated before the random split, so copies of training rows flatter validation."""

import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, TensorDataset, random_split

torch.manual_seed(1)
features = torch.randn(200, 40)
target = features[:, :1] + 0.5 * torch.randn(200, 1)
data = TensorDataset(features.repeat(2, 1), target.repeat(2, 1))  # here
train_set, val_set = random_split(data, [0.75, 0.25])  # here
net = nn.Sequential(nn.Linear(40, 48), nn.ReLU(), nn.Linear(48, 1))
opt = torch.optim.AdamW(net.parameters(), lr=3e-3)
for _ in range(12):
    net.train()
    for x, y in DataLoader(train_set, batch_size=30, shuffle=True):
        F.mse_loss(net(x), y).backward()
        opt.step()
        opt.zero_grad()
    net.eval()
    with torch.inference_mode():
        errors = [F.mse_loss(net(x), y).item() for x, y in DataLoader(val_set, 50)]  # here
print(f"validation loss {sum(errors) / len(errors):.3f}")
