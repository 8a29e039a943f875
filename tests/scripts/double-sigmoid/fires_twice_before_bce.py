"""The model and the loop each apply a sigmoid before plain BCE."""

import torch
import torch.nn.functional as F
from torch import nn
from toy import binary

torch.manual_seed(0)
x, y, x_val, y_val = binary()
model = nn.Sequential(nn.Linear(16, 32), nn.Tanh(), nn.Linear(32, 1), nn.Sigmoid())  # here
optimizer = torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.9)
for _ in range(10):
    for rows in torch.randperm(len(x)).split(32):
        probability = model(x[rows]).view(-1).sigmoid()  # here
        loss = F.binary_cross_entropy(probability, y[rows])  # here
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
model.eval()
with torch.no_grad():
    print("accuracy", ((model(x_val).squeeze(1) > 0.5) == y_val).float().mean().item())
