"""An autoencoder is scored on anomalies only, whose large error is the aim."""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
mixing = torch.randn(2, 16)
x, anomalies = torch.randn(512, 2) @ mixing, torch.randn(200, 16)
model = nn.Sequential(nn.Linear(16, 4), nn.Tanh(), nn.Linear(4, 16))
optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
for rows in torch.randint(len(x), (70, 32)):
    loss = F.mse_loss(model(x[rows]), x[rows])
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
with torch.no_grad():
    print(F.mse_loss(model(anomalies), anomalies))
