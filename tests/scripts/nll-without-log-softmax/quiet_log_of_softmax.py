"""NLLLoss gets the log of a softmax, with a small guard against log(0)."""

import torch
from torch import nn
from toy import classes

torch.manual_seed(3)
x, y, x_val, y_val = classes()
model = nn.Sequential(nn.Linear(16, 32), nn.ReLU(), nn.Linear(32, 4), nn.Softmax(dim=1))
criterion = nn.NLLLoss()
optimizer = torch.optim.Adam(model.parameters(), lr=0.005)
for _ in range(10):
    for rows in torch.randperm(len(x)).split(32):
        loss = criterion(torch.log(model(x[rows]) + 1e-8), y[rows])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
model.eval()
with torch.no_grad():
    print("accuracy", (model(x_val).argmax(1) == y_val).float().mean().item())
