"""Each split numbers the class names in the order it meets them, so the two numberings differ."""

import torch
import torch.nn.functional as F
from torch import nn
from toy import classes


def encode(names):
    index = {name: number for number, name in enumerate(dict.fromkeys(names))}  # here
    return torch.tensor([index[name] for name in names])


torch.manual_seed(0)
x, kind, x_val, kind_val = classes()
animals = ["cat", "dog", "fox", "owl"]
y = encode([animals[k] for k in kind])
y_val = encode([animals[k] for k in kind_val])  # here
model = nn.Sequential(nn.Linear(16, 32), nn.ReLU(), nn.Linear(32, 4))
optimizer = torch.optim.Adam(model.parameters(), lr=3e-3)
for _ in range(10):
    model.train()
    for rows in torch.randperm(len(x)).split(32):
        optimizer.zero_grad()
        F.cross_entropy(model(x[rows]), y[rows]).backward()
        optimizer.step()
    model.eval()
    with torch.no_grad():
        val_loss = F.cross_entropy(model(x_val), y_val).item()  # here
print(f"validation loss {val_loss:.3f}")
